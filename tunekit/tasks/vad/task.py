"""Video anomaly detection outside its trials: its data in words, its checks and its `init` spec."""

import json
import logging
from collections.abc import Hashable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from tunekit.contract import Context
from tunekit.data.cache import cache_folder, digest
from tunekit.data.files import noted
from tunekit.data.folds import fold_count
from tunekit.data.inventory import take_inventory, unused_notes
from tunekit.data.splits import SPLITS, Codes
from tunekit.models.portfolio import USUAL_SECONDS, affordable_backbone
from tunekit.spec.document import did_you_mean
from tunekit.spec.model import FOOTPRINT, Spec
from tunekit.spec.references import Reference, read_reference
from tunekit.tasks.base.description import split_sizes
from tunekit.tasks.base.guessing import Guesses, guess
from tunekit.tasks.base.settings import AUTO, Conflicts, values_of
from tunekit.tasks.base.task import Prepared, Task
from tunekit.tasks.base.template import SpecDraft
from tunekit.tasks.sharing import shared_dataset
from tunekit.tasks.user_code import as_in_a_trial, import_checked, import_folders
from tunekit.tasks.vad.data import CACHE_SECTION, Dataset, listing_of, open_dataset, reopen_dataset
from tunekit.tasks.vad.settings import TrialSettings, VadData, VadParams

logger = logging.getLogger(__name__)

_SPACE = """\
model: {{choice: [mlp, attention, pel], default: mlp}}  # an mlp sees each snippet alone
streams: all  # or some of {streams}, joined by +
width: {{choice: [64, 128]}}
dropout: {{uniform: [0.1, 0.7], default: 0.3}}
scene_swap: {{uniform: [0.3, 1], default: 1}}  # teaches the event, and not the place
loss:  # a choice over a mapping is a branch, with settings of its own
  choice:
    bce: {{k: {{int: [1, 8], default: 3}}}}  # of the mean of a bag's k highest logits
    top_k: {{k: {{int: [1, 8], default: 3}}}}  # ranks anomalous bags above normal ones; also mil
    pel: {{}}  # judges a normal bag by its one highest logit
    rtfm: {{k: 3}}  # by the magnitude of features
segments: 32  # into which each training video is cut
window: 30  # the snippets that are scored together
smoothing: 3  # an anomaly lasts, so each score is averaged with its neighbours'
discount_scene: true  # a video that alarms throughout is scored against itself
lr: {{loguniform: [2e-4, 5e-3], default: 1e-3}}  # `tunekit lr-find` suggests a range
refit: true  # the winner also learns from the validation videos
ensemble: 4  # and is an average of so many of the best trials
"""


class VadTask(Task[VadData, Dataset]):
    """A score for every frame, learned from one label for each video."""

    name = "vad"
    sample = "a built-in sample of generated features"
    trial_settings = TrialSettings
    predict_options = ("pictures", "threshold", "fps")
    predict_outputs = ("predictions.csv", "frame_scores.csv", "spans.csv", "pictures")
    data_keys = ("lists", "streams", "snippet", "fps")
    input_keys = ("streams", "snippet")

    @property
    def trainer(self) -> Reference:
        return Reference(f"{self.package}.trainer", "Trainer")

    def has_defaults(self, spec: Spec) -> bool:
        return cast(VadData, spec.data).backbone == AUTO

    def data_defaults(self, spec: Spec, has_gpu: bool) -> dict[str, Any]:
        """Return the backbone and size for raw videos: a teacher's, or what there is time for."""
        data = cast(VadData, spec.data)
        if data.backbone != AUTO:
            return {}
        spec.document.raise_problems()
        if data.extractor or not (listing := listing_of(data, cache_folder())).is_raw:
            return {"backbone": VadData().backbone}

        from tunekit.tasks.vad.extraction import images_to_extract  # Both load torch.
        from tunekit.tasks.vad.teacher import backbone_of_teachers

        is_sized = "image_size" in data.model_fields_set
        if (chosen := backbone_of_teachers(spec)) is None:
            images, side = images_to_extract(listing, data.snippet)
            seconds = spec.search.time or USUAL_SECONDS
            sizes = [data.image_size] if is_sized else None
            chosen = affordable_backbone(images, side, seconds, has_gpu, sizes)
        return {"backbone": chosen[0], "image_size": data.image_size if is_sized else chosen[1]}

    def prepare(self, spec: Spec) -> Prepared:
        """Prepare the search, with the digests of any teachers in its fingerprint.

        Trials that learned from different teachers must not be mixed.
        """
        spec = replace(spec, data=_with_found_extractor(spec))
        dataset = self.load_and_check(spec)
        assert dataset is not None
        teachers = _teacher_digests(spec, dataset)
        self.check_models(spec, dataset)
        prepared = self.publish(spec, dataset).in_folds(fold_count(dataset.folds))
        may_average = FOOTPRINT.keys().isdisjoint(spec.goal.metrics)
        others = max(values_of(spec.space, "ensemble"), default=1) - 1 if may_average else 0
        if prepared.by_folds:
            epochs = prepared.delivery_epochs * (1 + others)
        else:
            epochs = prepared.epochs * (others + any(values_of(spec.space, "refit")))
        return replace(
            prepared,
            fingerprint=digest([prepared.fingerprint, *teachers.values()]),
            settings={**prepared.settings, "teachers": teachers, "may_average": may_average},
            delivery_epochs=epochs,
        )

    def load_data(self, spec: Spec) -> Dataset:
        assert isinstance(spec.data, VadData)
        spec.document.raise_problems()  # Extracting raw videos can take hours.
        with as_in_a_trial(spec):
            folders, use_gpu = import_folders(spec), spec.resources.gpus != 0
            return open_dataset(spec.data, spec.search.seed, cache_folder(), folders, use_gpu)

    def load_trial_data(self, settings: TrialSettings, context: Context) -> Dataset:
        def read(data: VadData, side: int, seed: int, cache: Path) -> Dataset:
            use_gpu = context.device_type == "cuda"
            return open_dataset(data, seed, cache, settings.import_folders, use_gpu)

        return shared_dataset(settings, context.cache, reopen_dataset, read, CACHE_SECTION)

    def announce(self, dataset: Dataset) -> None:
        facts = self.describe(dataset)
        labels = "frame" if dataset.has_frame_labels("val") else "video"
        logger.info(
            "%s. Streams: %s. Validation has %s labels", facts["Videos"], facts["Streams"], labels
        )
        if count := fold_count(dataset.folds):
            logger.info("Train and val are cross-validated together, in %d folds", count)
        if how := dataset.facts.extraction:
            by = how.get("extractor") or how["backbone"]["model_name"]
            logger.info("The features are those of %s at %d px", by, how["image_size"])
        for note in [*dataset.notes, *unused_notes(facts), *_partly_labelled(dataset)]:
            logger.warning("%s", note)

    def describe(self, dataset: Dataset) -> dict[str, str]:
        splits, anomalous = dataset.splits, dataset.labels.sum()
        streams = (f"{name} ({count:,} channels)" for name, count in dataset.facts.channels.items())
        framed = [s for s in ("val", "test") if len(splits[s]) and dataset.has_frame_labels(s)]
        return {
            **(take_inventory(dataset.listing) if dataset.listing else {}),
            "Videos": f"{split_sizes(splits)} videos, of which {anomalous:,} are anomalous",
            "Streams": ", ".join(streams),
            "Lengths": _lengths(dataset),
            "Frames": f"labelled in {' and '.join(framed)}"
            if framed
            else "have no labels to score on",
        }

    def digests(self, dataset: Dataset) -> Codes:
        assert dataset.listing is not None
        return np.array([entry.digest() for entry in dataset.listing.entries])

    def guesses(self, dataset: Dataset) -> Guesses:
        return dict.fromkeys(["video_auc", "frame_auc", "smooth_auc", "moment_auc"], guess(0.5))

    def data_conflicts(self, spec: Spec, dataset: Dataset) -> Conflicts:
        if spec.goal.metric in ("frame_auc", "frame_ap") and not dataset.has_frame_labels("val"):
            message = "the val videos have no frame labels; use moment_auc or video_auc"
            yield ("search", "metric"), message
        for written in spec.space.extremes("streams"):
            try:
                chosen_streams(written, dataset.facts.channels)
            except ValueError as error:
                yield ("space", "streams"), str(error)

    def cost_class(self, params: VadParams) -> Hashable:
        return params.model.name, params.loss.name == "distil", params.streams, params.width

    def draft_spec(self, data: VadData, has_gpu: bool) -> SpecDraft:
        """Draft the spec from the listing alone, since extracting raw videos can take hours."""
        from tunekit.tasks.vad.previews import preview_of  # It loads matplotlib.

        listing = listing_of(data, cache_folder())
        inventory = take_inventory(listing)
        for note in [*listing.notes, *unused_notes(inventory)]:
            logger.warning("%s", note)
        entries = listing.entries
        kind = "raw, for data.backbone or data.extractor" if listing.is_raw else "as features"
        anomalous = sum(entry.is_anomalous for entry in entries)
        if ".py:" in (data.extractor or ""):  # It was typed for the shell's folder, not the file's.
            data = data.model_copy(update={"extractor": str(Path(str(data.extractor)).absolute())})
        streams = "them" if listing.is_raw else json.dumps(list(entries[0].files))
        lines = {"folds": "auto  # cross-validates, unless the data has a val split or is large"}
        if listing.is_raw and not data.extractor:
            lines["backbone"] = "auto  # the portfolio's best that has the time, or any timm model"
        given = data.model_dump(exclude_defaults=True)
        return SpecDraft(
            facts={
                **inventory,
                "Videos": f"{len(entries):,}, of which {anomalous:,} are anomalous; {kind}",
            },
            preview=preview_of(listing, data.snippet),
            space=_SPACE.format(streams=streams),
            metric="moment_auc  # or video_auc; with frame labels in val, frame_auc or frame_ap",
            trials=48,
            time="15m",
            splits={s: [e for e in entries if (e.split or "train") == s] for s in SPLITS},
            epoch_size=2000,
            data=data,
            data_lines=[f"{key}: {text}" for key, text in lines.items() if key not in given],
            samples="videos",
        )


def chosen_streams(written: str, channels: Mapping[str, int]) -> dict[str, int]:
    """Return the channels of the streams that `space.streams` names, in the data's order.

    Raises `ValueError` with a message for the user.
    """
    words = {"all": list(channels), "first": list(channels)[:1]}
    names = words.get(written) or [name.strip() for name in written.split("+")]
    for name in names:
        if name not in channels:
            hint = did_you_mean(name, [*channels, *words])
            raise ValueError(f"the data has no stream '{name}'{hint}")
    return {name: count for name, count in channels.items() if name in names}


def _lengths(dataset: Dataset) -> str:
    shapes = np.array([stream.shape for clip in dataset.clips for stream in clip.streams.values()])
    least, usual, most = np.percentile(shapes[:, 0], [0, 50, 100]).round().astype(int)
    lengths = f"{least:,} to {most:,} rows, median {usual:,}" if least < most else f"{most:,} rows"
    crops = shapes[:, 1].max()
    return f"{lengths}, in {crops} crops" if crops > 1 else lengths


def _partly_labelled(dataset: Dataset) -> list[str]:
    notes = []
    for split in ("val", "test"):
        clips = (dataset.clips[row] for row in dataset.rows_ever_in(split))
        anomalous = [clip for clip in clips if clip.is_anomalous]
        if any(clip.spans for clip in anomalous):
            what = f"Anomalous {split} videos without frame labels, so that no frames are scored"
            notes += noted([clip.name for clip in anomalous if not clip.spans], what)
    return notes


def _with_found_extractor(spec: Spec) -> VadData:
    """Return the `data` section with the absolute path of the extractor's file."""
    assert isinstance(spec.data, VadData)
    if spec.data.extractor is None:
        return spec.data
    path = ("data", "extractor")
    if (reference := read_reference(spec.document, path, spec.data.extractor)) is None:
        spec.document.complain(path, "should be file.py:name or package.module:name")
    elif not spec.document.problems:
        with as_in_a_trial(spec):
            import_checked(spec, path, reference)
    return spec.data.model_copy(update={"extractor": str(reference)})


def _teacher_digests(spec: Spec, dataset: Dataset) -> dict[str, str]:
    """Return the digest of each teacher by path, and complain about those that do not fit."""
    from tunekit.tasks.vad.teacher import checked_teachers  # It loads torch.

    with as_in_a_trial(spec):
        return dict(checked_teachers(spec, dataset))


TASK = VadTask()
