"""`tunekit.evaluate`: a search's winner on its validation split, or on other labelled data."""

import logging
import os
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tunekit.api.exported import Exported, open_winner
from tunekit.contract import Metrics
from tunekit.data.cache import cache_folder
from tunekit.data.files import some
from tunekit.data.splits import SPLITS, Codes
from tunekit.data.storage import Storage, is_uri, local_copy
from tunekit.driver.resume import has_moved
from tunekit.driver.specs import PathLike
from tunekit.errors import UserError
from tunekit.spec.reading import Overrides
from tunekit.tasks.registry import SCHEMAS

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class EvaluateResult:
    """A winner's scores, and what they were measured on."""

    task: str
    """The model's task, which for active learning is classification or segmentation."""
    data: str | None
    """The path of the data, or None for the search's own."""
    split: str | None
    """The split that was scored, or None for all of the data."""
    count: int
    metrics: Metrics
    test: Metrics | None
    """What the search recorded when it scored its test split."""
    unknown_classes: list[str]
    """The data's classes that the winner lacks. Their images, boxes or pixels are not scored."""
    absent_classes: list[str]
    """The winner's classes that the data lacks."""
    skipped: list[str]
    """What could not be read, each with the reason."""
    overlap: dict[str, int] = field(default_factory=dict)
    """For other data, how many of the scored samples the search had, by its split."""


def evaluate(
    folder: PathLike,
    overrides: Overrides = (),
    *,
    data: PathLike | None = None,
    split: str | None = None,
) -> EvaluateResult:
    """Score the winner of the search in `folder`.

    Args:
        overrides: How to read `data`, such as `"data.label_column=species"`.
        data: Labelled data in any format of the task. Without it, the search's validation split.
        split: The only one of the splits of `data` to score: `train`, `val` or `test`.

    Raises:
        UserError: The search has no model, or the data is unreadable or has none of its classes.
    """
    winner = open_winner(folder)
    settings, document = winner.data_settings(overrides, ["path", *winner.task.data_keys])
    own, given = winner.spec["data"]["path"], settings.path if data is None else os.fspath(data)
    path = given if given is None or is_uri(given) else str(Path(given).expanduser().resolve())
    if split not in (None, *SPLITS):
        raise UserError(f"--split should be one of {', '.join(SPLITS)}, not '{split}'")
    is_plain = split in (None, "val") and document.overridden.keys() <= {("data", "path")}
    if path is None or _shown(path) == own:
        if not is_plain:
            raise UserError(
                "of the search's own data, only the validation split is scored, as the search "
                "read it; --split and key=value are for other data, given with --data"
            )
        return _on_validation(winner, path or own)
    if is_plain and has_moved(own, path):
        with suppress(UserError):  # Then it only has the same name.
            return _on_validation(winner, path)
    found = _scored(winner, settings.model_copy(update={"path": _local(path)}), split, seed=None)
    if is_plain and sum(found.overlap.values()) == found.count:
        with suppress(UserError):  # Then it is only a part of the search's data, or relabelled.
            return _on_validation(winner, path)
    is_nested = own and (Path(path).is_relative_to(own) or Path(own).is_relative_to(path))
    if found.overlap or is_nested:
        shared = ", ".join(f"{count:,} in {name}" for name, count in found.overlap.items())
        shared = f" ({shared})" if shared else ""
        logger.warning(
            "%s overlaps the search's data%s, so this is no independent score", given, shared
        )
    return replace(found, data=_shown(path))


def _on_validation(winner: Exported, path: str | None) -> EvaluateResult:
    written = winner.spec["data"] | {"path": _local(path, "; give the data with --data")}
    settings = SCHEMAS[winner.spec["task"]].data(**written)
    found = _scored(winner, settings, "val", winner.spec["search"]["seed"])
    if written.get("train_on_val") or "val" in winner.config.get("trained_on", ()):
        logger.warning("The winner was trained on this split too, so its scores are flattered")
    metrics = {"val_loss" if name == "loss" else name: v for name, v in found.metrics.items()}
    return replace(found, metrics=metrics)


def _scored(winner: Exported, data: Any, split: str | None, seed: int | None) -> EvaluateResult:
    with winner.loaded() as predictor:
        from tunekit.tasks.base.evaluation import EvaluateRequest  # It loads torch.

        request = EvaluateRequest(
            data=data,
            params=winner.best.params,
            training=winner.spec["training"],
            seed=seed,
            split=split,
        )
        evaluator = winner.task.import_module("predictions").Evaluator
        evaluation = evaluator(winner.task, predictor, request).run()
    if evaluation.unknown_classes:
        unknown = some([f"'{name}'" for name in evaluation.unknown_classes], 10)
        logger.warning("The winner has no class %s, so that much is not scored", unknown)
    for skipped in evaluation.skipped:
        logger.warning("Skipped %s", skipped)
    return EvaluateResult(
        task=winner.config["task"],
        data=None,
        split=split,
        count=evaluation.count,
        metrics=evaluation.metrics,
        test=winner.best.test,
        unknown_classes=list(evaluation.unknown_classes),
        absent_classes=list(evaluation.absent_classes),
        skipped=list(evaluation.skipped),
        overlap=_overlap(winner, evaluation.digests) if seed is None else {},
    )


def _overlap(winner: Exported, digests: Codes | None) -> dict[str, int]:
    membership = winner.search.read_membership()
    return membership.overlap(digests) if membership and digests is not None else {}


def _shown(path: str) -> str:
    return str(Storage(path)) if is_uri(path) else path


def _local(path: str | None, remedy: str = "") -> str | None:
    if path and is_uri(path):
        lists_others = not path.lower().endswith(".parquet")
        return str(local_copy(Storage(path), cache_folder(), with_neighbours=lists_others))
    if path and not os.path.lexists(path):
        raise UserError(f"{path} does not exist{remedy}")
    return path
