"""A data set of videos in words."""

import logging

import numpy as np

from tunekit.data.files import noted
from tunekit.tasks.base.description import split_sizes
from tunekit.tasks.vad.data import Dataset

logger = logging.getLogger(__name__)


def announce(dataset: Dataset) -> None:
    """Log what the user should know before any search."""
    facts = describe(dataset)
    logger.info("%s. Streams: %s. %s", facts["Videos"], facts["Streams"], _judged_by(dataset))
    for note in [*dataset.notes, *_partly_labelled(dataset)]:
        logger.warning("%s", note)


def describe(dataset: Dataset) -> dict[str, str]:
    """Facts by heading."""
    clips, splits = dataset.clips, dataset.splits
    shapes = np.array([stream.shape for clip in clips for stream in clip.streams.values()])
    least, usual, most = np.percentile(shapes[:, 0], [0, 50, 100]).round().astype(int)
    lengths = f"{least:,} to {most:,} rows, median {usual:,}" if least < most else f"{most:,} rows"
    crops = f", in {shapes[:, 1].max()} crops" * int(shapes[:, 1].max() > 1)
    framed = [
        name for name in ("val", "test") if len(splits[name]) and dataset.has_frame_labels(name)
    ]
    return {
        "Videos": f"{split_sizes(splits)} videos, of which {dataset.labels.sum():,} are anomalous",
        "Streams": ", ".join(
            f"{name} ({n:,} channels)" for name, n in dataset.facts.channels.items()
        ),
        "Lengths": lengths + crops,
        "Frames": f"labelled in {' and '.join(framed)}" if framed else "have no labels to score on",
    }


def _judged_by(dataset: Dataset) -> str:
    return f"Validation has {'frame' if dataset.has_frame_labels('val') else 'video'} labels"


def _partly_labelled(dataset: Dataset) -> list[str]:
    notes = []
    for split in ("val", "test"):
        anomalous = [c for row in dataset.splits[split] if (c := dataset.clips[row]).is_anomalous]
        if any(clip.spans for clip in anomalous):
            what = f"Anomalous {split} videos without frame labels, so that no frames are scored"
            notes += noted([clip.name for clip in anomalous if not clip.spans], what)
    return notes
