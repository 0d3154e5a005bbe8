"""`tunekit.query`: what to label next, by a search's winner or by a spec's defaults."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from tunekit.driver.specs import PathLike, fit_defaults, has_gpu, read_spec, with_local_data
from tunekit.errors import UserError
from tunekit.ledger.storage.folders import folder_at
from tunekit.spec.loading import load_spec
from tunekit.spec.model import Spec
from tunekit.spec.reading import Overrides, Source, read_document
from tunekit.tasks.active_learning.query import QueryResult as QueryResult
from tunekit.tasks.active_learning.settings import ActiveData, model_conflicts
from tunekit.tasks.registry import SCHEMAS

MAX_ITEMS = 2000

_TASK = "active_learning"
_KEPT_DATA_KEYS = ("path", "task", "image_column", "label_column", "labels", "class_level")


def query(
    source: Source,
    overrides: Overrides = (),
    *,
    data: PathLike | None = None,
    n: int = 50,
    out: PathLike | None = None,
) -> QueryResult:
    """Train on the labels so far, and write a batch of images to label.

    Args:
        source: The folder of an active-learning search, or a spec as `search` takes it.
        overrides: As for `search`. They also change a winner's settings.
        data: Class folders beside an `unlabelled` folder, or a CSV or Parquet with empty labels.
        n: The most images in the batch.
        out: The folder of all batches, by default `queries/<the data's folder or Parquet file>`.

    Raises:
        UserError: The spec, the data or an earlier batch is wrong, or nothing is left to ask for.
    """
    if not 1 <= n <= MAX_ITEMS:
        raise UserError(f"a batch can have from 1 to {MAX_ITEMS:,} images, not {n:,}")
    found = folder_at(source) if isinstance(source, str | os.PathLike) else None
    is_search = found and found.has(found.ledger)
    spec = (
        _winner_spec(str(source), overrides, data)
        if is_search
        else _given_spec(source, overrides, data)
    )
    assert spec.data.path is not None
    path = Path(spec.data.path)
    home = path if path.is_dir() else path.parent
    name = path.stem if path.suffix.lower() == ".parquet" else home.name
    folder = Path(out or Path("queries", name)).expanduser().resolve()
    if path.is_dir() and folder.is_relative_to(path.resolve()):
        raise UserError(
            f"the batches would lie in {folder}, and be read as part of the data; "
            "run this from outside the data's folder, or give --out"
        )
    with _locked(folder):
        from tunekit.tasks.active_learning.query.picking import next_batch  # It loads torch.

        return next_batch(spec, n, folder, has_gpu(spec))


def _given_spec(source: Source, overrides: Overrides, data: PathLike | None) -> Spec:
    """Return the spec that `source` gives, with every searched setting at its default."""
    spec = read_spec(source, overrides, data)
    settings = _pool_settings(spec)
    spec = fit_defaults(spec)
    for path, message in model_conflicts(spec.space, settings):
        spec.document.complain(path, message)
    spec.document.raise_problems()
    return replace(spec, space=spec.space.at_defaults())


def _winner_spec(folder: str, overrides: Overrides, data: PathLike | None) -> Spec:
    """Return a spec with the settings of the winner of the search in `folder`.

    Of the settings that have no effect on the winner, only those in `overrides` are refused.
    """
    state = folder_at(folder).read_state()
    if state is None or (winner := state.winner()) is None:
        raise UserError(f"the search in {folder} has no winner yet")
    stored = state.opened.spec
    _require_task(stored["task"])
    written = {key: stored[key] for key in ("task", "training", "resources", "runtime")}
    written["data"] = {
        key: value for key, value in stored["data"].items() if key in _KEPT_DATA_KEYS
    }
    written |= {"space": winner.params, "search": {"seed": stored["search"]["seed"]}}
    document = read_document(written, overrides)
    if data is not None:
        document.override(("data", "path"), os.fspath(data))
    schema = SCHEMAS[_TASK]
    spec = load_spec(document, {_TASK: replace(schema, conflicts=lambda _: ())})
    for path, message in [
        *schema.conflicts(spec),
        *model_conflicts(spec.space, _pool_settings(spec)),
    ]:
        if any(typed[:2] == path[:2] for typed in document.overridden):
            document.complain(path, message)
    document.raise_problems()
    return with_local_data(replace(spec, space=spec.space.at_defaults()))


def _pool_settings(spec: Spec) -> ActiveData:
    _require_task(str(spec.task))
    assert isinstance(spec.data, ActiveData)
    if spec.data.task != "classification":
        raise UserError("query asks for classes, and this campaign is of segmentation")
    if spec.data.path is None:
        raise UserError("query needs partly labelled images; give them with --data")
    return spec.data


def _require_task(task: str) -> None:
    if task != _TASK:
        raise UserError(f"query takes a spec or a search of the task {_TASK}, not of {task}")


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Lock `folder`, since two queries at once would ask for the same images."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise UserError(f"another query is writing to {folder}") from None
    except OSError as error:
        raise UserError(f"{folder} cannot be written: {error.strerror}") from None
    with lock:
        yield
