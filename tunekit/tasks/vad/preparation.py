"""Check the videos, streams, teachers and parts of a spec, and extract what is to be extracted."""

import logging
from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tunekit.data.cache import cache_folder, digest
from tunekit.data.membership import Membership
from tunekit.spec.model import Spec
from tunekit.spec.references import Reference, read_reference
from tunekit.tasks.base.task import Prepared
from tunekit.tasks.preparing import check_own_models, on_the_loop
from tunekit.tasks.user_code import as_in_a_trial, check_parts, import_checked, import_folders
from tunekit.tasks.vad.data import Dataset, open_dataset
from tunekit.tasks.vad.description import announce, describe
from tunekit.tasks.vad.settings import TrialSettings, VadData, VadParams

logger = logging.getLogger(__name__)

_TRAINER = Reference("tunekit.tasks.vad.trainer", "VadTrainer")


def prepare(spec: Spec) -> Prepared:
    if spec.data.path is None:
        logger.info("No data was given, so this runs on a built-in sample of generated features")
    spec = replace(spec, data=(data := _with_found_extractor(spec)))
    check_parts(spec)
    spec.document.raise_problems()
    with as_in_a_trial(spec):
        folders, use_gpu = import_folders(spec), spec.resources.gpus != 0
        dataset = open_dataset(data, spec.search.seed, cache_folder(), folders, use_gpu)
        announce(dataset)
        teachers = dict(_checked_teachers(spec, dataset))
    if spec.goal.metric in ("frame_auc", "frame_ap") and not dataset.has_frame_labels("val"):
        message = "the val videos have no frame labels; use smooth_auc or video_auc"
        spec.document.complain(("search", "metric"), message)
    _check_models(spec, dataset)
    spec.document.raise_problems()
    prepared = on_the_loop(spec, _TRAINER, TrialSettings, 0, dataset.publish())
    return replace(
        prepared,
        fingerprint=digest([prepared.fingerprint, *teachers.values()]),
        settings={**prepared.settings, "teachers": teachers},
        membership=Membership.of(np.array([e.digest() for e in dataset.entries]), dataset.splits),
        describe=partial(describe, dataset),
        cost_class=_cost_class,
    )


def _with_found_extractor(spec: Spec) -> VadData:
    """With its file's absolute path."""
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


def _check_models(spec: Spec, dataset: Dataset) -> None:
    # Imported here, so that mistakes in the data need not wait for torch.
    from tunekit.tasks.vad.assembly import chosen_streams

    for written in spec.space.extremes("streams"):
        try:
            streams = chosen_streams(written, dataset.facts.channels)
        except ValueError as error:
            spec.document.complain(("space", "streams"), str(error))
    if not spec.document.problems:
        check_own_models(spec, channels=sum(streams.values()))


def _checked_teachers(spec: Spec, dataset: Dataset) -> Iterator[tuple[str, str]]:
    """Each with its digest, since trials on another teacher's lessons must not be mixed in."""
    from tunekit.models.checkpoints import UnusableCheckpoint
    from tunekit.tasks.vad.teacher import load_teacher

    for path in filter(None, spec.space.extremes("teacher")):
        try:
            teacher = load_teacher(path, import_folders(spec))
        except UnusableCheckpoint as error:
            spec.document.complain(("space", "teacher"), str(error))
            continue
        config, channels = teacher.scorer.config, dataset.facts.channels
        if not config["streams"].items() <= channels.items():
            message = f"{path} takes the channels {config['streams']}, and the data has {channels}"
            spec.document.complain(("space", "teacher"), message)
        elif (
            len({how["key"] for how in (config["extraction"], dataset.facts.extraction) if how}) > 1
        ):
            message = f"{path} learned from another extractor, data.snippet or data.image_size"
            spec.document.complain(("space", "teacher"), message)
        elif config["data"] != dataset.facts.fingerprint:
            logger.warning(
                "%s learned from other videos, or another split. If it saw those that are held "
                "out here, the students' scores are flattered",
                path,
            )
        yield path, teacher.digest


def _cost_class(params: dict[str, Any]) -> Hashable:
    chosen = VadParams(**params)
    return chosen.model.name, chosen.loss.name == "distil", chosen.streams, chosen.width
