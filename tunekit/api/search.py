"""`tunekit.search` and `tunekit.train`: check a request, cheapest checks first, and then run it."""

import logging
import os
import time
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from tunekit.api import train as single
from tunekit.api.result import SearchResult, summarise, tracking_uri
from tunekit.api.stop import result_so_far, stoppable_preparation
from tunekit.data.disk import stopping_when_full
from tunekit.data.membership import Membership
from tunekit.data.storage import Storage, is_uri
from tunekit.driver.changes import CodeSnapshot
from tunekit.driver.finalization import with_traceback
from tunekit.driver.preparation import prepare
from tunekit.driver.resume import (
    adds_scores,
    check_same_code,
    check_same_spec,
    has_work,
    with_variables_of,
)
from tunekit.driver.specs import PathLike, fit_defaults, load_any_spec, with_local_data
from tunekit.driver.stopping import (
    Abandoned,
    StopRequest,
    exit_without_cluster,
    stop_on_signals,
    stop_when_asked,
)
from tunekit.driver.warm_start import earlier_searches
from tunekit.engine.engines import Engine, cluster_address, is_connected, on_ray, without_ray
from tunekit.engine.placement import place, this_machine
from tunekit.errors import Interrupted, SearchFailed, SpecError, UserError
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.ledger import Watcher
from tunekit.ledger.state import SearchState
from tunekit.ledger.storage.folders import StoredFolder, folder_at
from tunekit.spec.credentials import refuse_credentials
from tunekit.spec.model import Spec
from tunekit.spec.reading import Overrides, Source
from tunekit.spec.sections import ResourceSettings
from tunekit.spec.space import Point
from tunekit.tasks.user_code import refuse_while_importing
from tunekit.tracking.stores import resolve_uri
from tunekit.tracking.tracker import Tracker

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Request:
    started: float
    out: PathLike | None
    fresh: bool
    watch: Watcher | None
    address: str | None
    accept_changes: bool
    repeats_a_search: bool = False
    earlier_test_uses: int = 0
    retry_failed: bool = False
    earlier_membership: Membership | None = None
    """That of the search whose winner is trained again."""


def search(
    spec: Source,
    overrides: Overrides = (),
    *,
    data: PathLike | None = None,
    out: PathLike | None = None,
    fresh: bool = False,
    watch: Watcher | None = None,
    address: str | None = None,
    retry_failed: bool = False,
    accept_changes: bool = False,
) -> SearchResult:
    """Start the search that `spec` describes, or resume or extend the one that is in its folder.

    Args:
        spec: A YAML file, the name of a built-in spec, or a mapping.
        overrides: Texts such as `"search.trials=50"`, or a mapping from such keys to values.
        data: Replaces `data.path`.
        out: The search's folder or URI, by default `<name>` in `search.storage` or `runs`.
        fresh: Move an earlier search in that folder aside.
        watch: Called with the state and each event, once the ledger holds it.
        address: Of a Ray cluster to run on: `auto`, or `HOST:PORT`. By default `RAY_ADDRESS`.
        retry_failed: Run the trials that failed again, from their checkpoints.
        accept_changes: Go on although the code has changed, and rank old and new scores together.

    Raises:
        UserError: The spec, the data or the folder is wrong, or the code has changed.
        SearchFailed: There is no winner, all trials fail alike, or the winner's test
            or export failed.
        DiskFull: The same call resumes the search once there is room.
        Interrupted: Ctrl-C, SIGTERM, SIGHUP or `stop` ended the search. The same call resumes it.
    """
    address = address or cluster_address()
    request = _Request(time.monotonic(), out, fresh, watch, address, accept_changes)
    if single.trains_on_val(checked := load_any_spec(spec, overrides, data)):
        raise UserError("data.train_on_val is for train; a search has to compare its trials")
    return _run(checked, replace(request, retry_failed=retry_failed), with_ray=True)


def train(
    spec: Source,
    overrides: Overrides = (),
    *,
    data: PathLike | None = None,
    out: PathLike | None = None,
    fresh: bool = False,
    watch: Watcher | None = None,
    address: str | None = None,
    with_val: bool = False,
    trial: int | None = None,
    accept_changes: bool = False,
) -> SearchResult:
    """Train the defaults of `spec`, or the winner of a search's folder, as a search of one trial.

    Its folder is by default `runs/<name>-train`, or `-winner`. Only a `search.time` in `overrides`
    limits it. It needs no Ray, unless it has a cluster or several workers. `with_val` trains on the
    validation split too, and keeps the last epoch. `trial` takes that one of the search in place of
    its winner, such as another on the Pareto front. `accept_changes` resumes a training
    whose code has changed since it stopped.
    """
    address = address or cluster_address()
    request = _Request(time.monotonic(), out, fresh, watch, address, accept_changes)
    state, point, suffix = None, Point(), "train"
    if isinstance(spec, str | os.PathLike) and (found := folder_at(spec)).has(found.ledger):
        state, point = single.pick(found, trial)
        spec, suffix = state.opened.spec, "winner" if trial is None else f"trial-{trial}"
        suffix += "-with-val" * with_val
        if not data:
            had = found.read_membership()
            request = replace(request, earlier_test_uses=state.test_uses, earlier_membership=had)
        if isinstance(found, StoredFolder) and not out:
            request = replace(
                request, out=found.storage.beside(f"{found.storage.name}-{suffix}").uri
            )
    elif trial is not None:
        raise UserError("--trial names a trial of a search, so give its folder and not a spec")
    checked = load_any_spec(spec, overrides, data)
    if state:
        refuse_credentials(checked.document, state.opened.spec)
        checked, request = (
            single.like_the_search(state, checked),
            replace(request, repeats_a_search=True),
        )
    if with_val or single.trains_on_val(checked):
        checked = single.with_val(checked)
        logger.info("The validation split is trained on too")
    alone = single.alone(checked, point, suffix)
    return _run(alone, request, with_ray=bool(request.address) or alone.resources.workers > 1)


@stopping_when_full()
def _run(checked: Spec, request: _Request, with_ray: bool) -> SearchResult:
    refuse_while_importing()
    folder = folder_at(request.out or _usual_place(checked))
    if "runtime_resources" in folder.path.parts:
        raise UserError(
            "the search would live in a submitted job's folder, which Ray deletes; "
            "give --out, or search.storage, as a URI or an absolute path"
        )
    folder.check_usable()
    earlier = None if request.fresh else folder.read_state()
    if not request.repeats_a_search:
        refuse_credentials(checked.document, earlier.opened.spec if earlier else None)
    if earlier and has_work(earlier, checked, request.retry_failed):
        checked = with_variables_of(earlier, checked)
    with stop_on_signals() as stop:
        try:
            state = _prepare_and_drive(folder, checked, earlier, request, with_ray, stop)
        except Abandoned:
            assert stop.signal_number is not None
            raise Interrupted(stop.signal_number, result_so_far(folder, checked)) from None

    if stop.error:
        raise stop.error
    result = summarise(folder, state)
    assert state.closed is not None
    if stop.signal_number and state.closed.outcome == "interrupted":
        raise Interrupted(stop.signal_number, result)
    if state.closed.error:
        raise SearchFailed(with_traceback(folder, state, state.closed.error), result)
    return result


def _prepare_and_drive(
    folder: SearchFolder,
    checked: Spec,
    earlier: SearchState | None,
    request: _Request,
    with_ray: bool,
    stop: StopRequest,
) -> SearchState:
    with ExitStack() as stack:
        with stoppable_preparation(folder, checked, stop):
            checked = with_local_data(checked)
            engine: AbstractContextManager[Engine] = on_ray() if with_ray else without_ray()
            machines = []
            if with_ray and (request.address or is_connected()):
                # The watch outlasts the connection, since leaving a cluster can block too.
                watch = stack.enter_context(ExitStack())
                cluster = stack.enter_context(on_ray(request.address))
                watch.enter_context(exit_without_cluster(stop, cluster.is_reachable))
                engine, machines = nullcontext(cluster), cluster.list_machines()
            if checked.resources != ResourceSettings():  # Refused before the data takes its time.
                place(machines or this_machine(), checked.resources, checked.search)
            checked = fit_defaults(checked, earlier, machines)
            if earlier:
                check_same_spec(folder.address(), earlier, checked)
                if (
                    adds_scores(earlier, checked, request.retry_failed)
                    and not request.accept_changes
                ):
                    changed = CodeSnapshot(checked).changed_since(earlier.opened)
                    check_same_code(folder.address(), changed)
            advice = earlier_searches(checked, earlier)
            uri = _tracking_uri(checked, earlier)
            tracker = stack.enter_context(closing(Tracker(uri))) if uri else None
            prepared = prepare(checked)
            single.warn_of_other_splits(request.earlier_membership, prepared.membership)
            from tunekit.driver.run import SearchRun  # It loads Optuna.

        if request.fresh and folder.has(folder.ledger):
            folder.check_usable()
            logger.info("The earlier search is now in %s", folder.move_aside())
        turn = SearchRun(
            folder, checked, prepared, tracker, stop, request.earlier_test_uses, advice
        )
        turn = replace(
            turn, retry_failed=request.retry_failed, accept_changes=request.accept_changes
        )
        # After a stop while Ray starts, the folder is given up in the usual way.
        with folder.held(), stop_when_asked(folder, stop), suppress(Abandoned):
            return turn.run(request.started, request.watch, engine)
        raise Abandoned


def _usual_place(spec: Spec) -> PathLike:
    home = spec.search.storage or os.environ.get("TUNEKIT_STORAGE") or "runs"
    return (Storage(home) / spec.name).uri if is_uri(home) else Path(home, spec.name)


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
