"""`tunekit.predict`: a search's winner on new files."""

import logging
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tunekit.api.exported import open_winner
from tunekit.data.storage import is_uri
from tunekit.driver.specs import PathLike
from tunekit.errors import UserError
from tunekit.spec.reading import Overrides
from tunekit.tasks.base.prediction import PredictRequest
from tunekit.tasks.base.prediction_files import new_folder, replacing

logger = logging.getLogger(__name__)


MAX_PASSES = 1000


@dataclass(frozen=True)
class PredictResult:
    """What `predict` wrote."""

    task: str
    """The model's task, which for active learning is classification or segmentation."""
    folder: Path
    files: list[Path]
    """The tables and folders that were written into it."""
    count: int
    """The number of inputs that have a prediction."""
    summary: str
    skipped: dict[str, str]
    """For each of the other inputs, the reason."""


def predict(
    folder: PathLike,
    inputs: PathLike | Sequence[PathLike],
    overrides: Overrides = (),
    *,
    out: PathLike | None = None,
    pictures: bool = False,
    uncertainty: bool = False,
    passes: int = 20,
    threshold: float | None = None,
    fps: float | None = None,
) -> PredictResult:
    """Run the winner of the search in `folder` on files, and write what it says.

    Args:
        inputs: Files, folders and zip or tar archives, here or at a URI.
        overrides: For video features, `data.snippet` and `data.streams`.
        out: By default a new folder in `predictions`. Earlier predictions in it are replaced.
        pictures: Draw the predictions too.
        uncertainty: For classes and masks, add that of `passes` passes with dropout.
        threshold: The score above which a box is kept, a tag is given, or a frame is anomalous.
        fps: The frames in a second, for video features.

    Raises:
        UserError: The search has no model, an option does not fit it, or no input can be used.
    """
    winner = open_winner(folder)
    task = winner.task.name
    given = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    asked = {
        "pictures": pictures or None,
        "uncertainty": uncertainty or None,
        "threshold": threshold,
        "fps": fps,
    }
    for option, value in asked.items():
        if value is not None and option not in winner.task.predict_options:
            raise UserError(f"--{option} does not apply to {task}")
    _check_ranges(passes, threshold, fps)
    if is_uri(out) or not given:
        raise UserError("predict needs at least one input, and an --out that is on this machine")
    data, _ = winner.data_settings(overrides, winner.task.input_keys)
    place = Path(out or new_folder(winner.spec["name"])).expanduser().resolve()
    with replacing(place, winner.task.predict_outputs) as draft, winner.loaded() as predictor:
        request = PredictRequest(
            given=[os.fspath(each) for each in given],
            out=draft,
            data=data,
            pictures=pictures,
            passes=passes if uncertainty else None,
            threshold=threshold,
            fps=fps,
        )
        summary = winner.task.import_module("predictions").Writer(predictor, request).run()
        files = [place / entry.name for entry in sorted(draft.iterdir())]
    skipped = dict(sorted(request.skipped.items()))
    for name, reason in skipped.items():
        logger.warning("Skipped %s: %s", name, reason)
    return PredictResult(task, place, files, request.done, summary, skipped)


def _check_ranges(passes: int, threshold: float | None, fps: float | None) -> None:
    if not 2 <= passes <= MAX_PASSES:
        raise UserError(f"--passes should be from 2 to {MAX_PASSES:,}, not {passes}")
    if threshold is not None and not 0 <= threshold <= 1:
        raise UserError(f"--threshold should be from 0 to 1, not {threshold}")
    if fps is not None and not 0 < fps < math.inf:
        raise UserError(f"--fps should be above 0, not {fps}")
