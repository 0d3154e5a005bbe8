"""`evaluate` for a scorer."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from tunekit.data.cache import cache_folder
from tunekit.data.files import some
from tunekit.data.formats.listing import VideoEntry
from tunekit.data.splits import given_splits
from tunekit.errors import UserError
from tunekit.export.predictor import OWN_CODE, Item
from tunekit.progress import with_progress
from tunekit.tasks.base.evaluation import EvaluateRequest, Evaluation
from tunekit.tasks.vad.data import Clip, clip_of, features_entry, open_dataset, read_listing
from tunekit.tasks.vad.features import given_streams
from tunekit.tasks.vad.inference import Predictor
from tunekit.tasks.vad.metrics import Outcome, measure
from tunekit.tasks.vad.settings import VadData
from tunekit.tasks.vad.video import BrokenVideo


def evaluate(predictor: Predictor, exam: EvaluateRequest[VadData]) -> Evaluation:
    skipped: list[str] = []
    digests = None
    if exam.seed is None:
        others = list(_other_videos(predictor, exam, skipped))
        scored = [(clip, scores) for _, clip, scores in others]
        digests = np.array([entry.digest() for entry, _, _ in others])
    else:
        data = exam.data.model_copy(update={"extractor": _extractor_of(predictor)})
        dataset = open_dataset(data, exam.seed, cache_folder(), exam.parts.import_folders)
        clips = [dataset.clips[row] for row in exam.validation_rows(dataset)]
        found = predictor.predict([_item(clip, data.snippet) for clip in clips])
        scored = [(clip, each.scores) for clip, each in zip(clips, found, strict=True)]
    if not scored:
        raise UserError(f"no video in {exam.data.path} could be used: {some(skipped)}")
    outcomes = [Outcome(clip.is_anomalous, scores, clip.truth()) for clip, scores in scored]
    metrics = measure(outcomes, exam.config["smooth_by_frame"])
    labels = torch.tensor([outcome.is_anomalous for outcome in outcomes]).long()
    metrics |= exam.own_metrics([torch.from_numpy(scores) for _, scores in scored], labels)
    if not metrics:
        raise UserError(f"{exam.data.path} has neither normal videos nor frame labels to score by")
    return Evaluation(metrics, len(outcomes), skipped, digests=digests)


def _extractor_of(predictor: Predictor) -> str | None:
    """For a file, the winner's own copy."""
    name = (predictor.config["extraction"] or {}).get("extractor")
    return str(predictor.folder.resolve() / OWN_CODE / name) if name and ".py:" in name else name


def _other_videos(
    predictor: Predictor, exam: EvaluateRequest[VadData], skipped: list[str]
) -> Iterator[tuple[VideoEntry, Clip, np.ndarray]]:
    data = exam.data.model_copy(
        update={"format": "videos" if predictor.takes_videos else "features"}
    )
    listing = read_listing(Path(str(data.path)), data, to_train=False)
    splits = pa.table({"split": pa.array([e.split for e in listing.entries], pa.string())})
    rows = exam.rows_in(given_splits(splits, np.ones(len(splits), bool)))
    read = partial(_read, predictor, data, features_entry(listing.root, cache_folder()))
    snippet = exam.config["snippet"] if predictor.takes_videos else data.snippet
    for row in with_progress(rows, len(rows), f"Scoring the winner on {len(rows):,} videos"):
        try:
            clip = read(entry := listing.entries[row])
            yield entry, clip, predictor.predict([_item(clip, snippet)])[0].scores
        except (BrokenVideo, UserError, ValueError) as error:
            skipped.append(f"{listing.entries[row].name} ({error})")


def _read(predictor: Predictor, data: VadData, shelf: Path, entry: VideoEntry) -> Clip:
    if not predictor.takes_videos:
        streams = predictor.item(given_streams(entry.files, shelf)).inputs
        return clip_of(entry, streams, data.snippet)
    [[file]] = entry.files.values()
    item = predictor.read(file)
    return Clip(entry.name, item.inputs, entry.is_anomalous, item.original[0], entry.spans)


def _item(clip: Clip, snippet: int) -> Item:
    return Item(clip.streams, None, (clip.frames, snippet, None))
