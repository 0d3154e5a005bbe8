"""`tunekit.search` and `tunekit.train`: check a request, cheapest checks first, and then run it."""

import logging
import os
import time
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path

from tunekit.errors import Interrupted, SearchFailed, SpecError
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.ledger import Watcher
from tunekit.ledger.state import SearchState
from tunekit.spec.loading import load_spec
from tunekit.spec.model import Spec
from tunekit.spec.reading import Overrides, Source, read_document
from tunekit.tasks import TASKS, prepare
from tunekit.tasks.importing import refuse_while_importing
from tunekit.tracking.stores import resolve_uri
from tunekit.tracking.tracker import Tracker
from tunekit.workflows.fitting import fitted
from tunekit.workflows.result import SearchResult, summarise, tracking_uri
from tunekit.workflows.resuming import check_same_spec
from tunekit.workflows.signals import stop_on_signals

logger = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]


def search(
    spec: Source,
    overrides: Overrides = (),
    *,
    data: PathLike | None = None,
    out: PathLike | None = None,
    fresh: bool = False,
    watch: Watcher | None = None,
) -> SearchResult:
    """Start the search that `spec` describes, or resume or extend the one that is in its folder.

    Args:
        spec: A YAML file, the name of a built-in spec, or a mapping.
        overrides: Texts such as `"search.trials=50"`, or a mapping from such keys to values.
        data: Replaces `data.path`.
        out: The search's folder, by default `runs/<name>`.
        fresh: Move an earlier search in that folder aside.
        watch: Called with the state and each event, once the ledger holds it.

    Raises:
        UserError: The spec, the data or the folder is wrong.
        SearchFailed: No trial gave a score, or the winner's test or export failed.
        Interrupted: Ctrl-C or SIGTERM stopped the search. The same call resumes it.
    """
    started = time.monotonic()
    return _run(read_spec(spec, overrides, data), out, fresh, watch, started, with_ray=True)


def train(
    spec: Source,
    overrides: Overrides = (),
    *,
    data: PathLike | None = None,
    out: PathLike | None = None,
    fresh: bool = False,
    watch: Watcher | None = None,
) -> SearchResult:
    """Train the defaults of `spec`, without Ray. In all else it is a `search` of one trial.

    Its folder is by default `runs/<name>-train`. Only a `search.time` in `overrides` limits it.
    """
    started = time.monotonic()
    alone = _baseline_alone(read_spec(spec, overrides, data))
    return _run(alone, out, fresh, watch, started, with_ray=False)


def _baseline_alone(spec: Spec) -> Spec:
    limit = spec.search.time if ("search", "time") in spec.document.overridden else None
    search = {"trials": 1, "time": limit, "concurrency": 1, "scheduler": "none"}
    tracking = spec.tracking
    if tracking and not tracking.experiment:  # Beside the search of the same spec.
        tracking = tracking.model_copy(update={"experiment": spec.name})
    return replace(
        spec,
        name=f"{spec.name[:94]}-train",
        space=spec.space.at_defaults(),
        search=spec.search.model_copy(update=search),
        tracking=tracking,
    )


def _run(
    checked: Spec,
    out: PathLike | None,
    fresh: bool,
    watch: Watcher | None,
    started: float,
    with_ray: bool,
) -> SearchResult:
    refuse_while_importing()
    folder = SearchFolder(Path(out or Path("runs", checked.name)).expanduser().resolve())
    folder.check_usable()
    earlier = None if fresh else folder.read_state()
    checked = fitted(checked, earlier)
    if earlier:
        check_same_spec(folder.path, earlier, checked)
    uri = _tracking_uri(checked, earlier)

    with closing(Tracker(uri)) if uri else nullcontext() as tracker:
        prepared = prepare(checked)
        if fresh and folder.ledger.exists():
            folder.check_usable()
            logger.info("The earlier search is now in %s", folder.move_aside())
        with folder.held(), stop_on_signals() as stop:
            from tunekit.workflows.running import Turn  # It loads Optuna.

            state = Turn(folder, checked, prepared, tracker, stop).run(started, watch, with_ray)

    result = summarise(folder, state)
    assert state.closed is not None
    if stop.signal_number and state.closed.outcome == "interrupted":
        raise Interrupted(stop.signal_number, result)
    if state.closed.error:
        raise SearchFailed(state.closed.error, result)
    return result


def read_spec(source: Source, overrides: Overrides = (), data: PathLike | None = None) -> Spec:
    document = read_document(source, overrides)
    if data is not None:
        document.override(("data", "path"), os.fspath(data))
    return load_spec(document, {name: task.schema for name, task in TASKS.items()})


def _tracking_uri(spec: Spec, earlier: SearchState | None) -> str | None:
    if spec.tracking is None:
        return None
    path = ("tracking", "uri")
    try:
        start = spec.document.resolve(path, ".")
        return resolve_uri(spec.tracking.uri, tracking_uri(earlier), start)
    except ValueError as error:
        spec.document.complain(path, str(error))
        raise SpecError(spec.document.problems) from None
