"""Start, resume or extend a search: check the request, cheapest checks first, and then run it.

`tunekit.search` and `tunekit.train` both come here, since a training is a search of one trial.
"""

import logging
import os
import time
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

from tunekit.data.disk import stopping_when_full
from tunekit.data.membership import Membership
from tunekit.data.storage import Storage, is_uri
from tunekit.driver.changes import CodeSnapshot
from tunekit.driver.outcome import EndedRun
from tunekit.driver.resume import check_resumable, check_same_spec, has_work, with_recorded_env
from tunekit.driver.specs import (
    PathLike,
    fit_defaults,
    prepare,
    with_checked_sampler,
    with_local_data,
    with_stored_shipped_spec,
)
from tunekit.driver.stopping import (
    Abandoned,
    StopRequest,
    exit_without_cluster,
    stop_on_signals,
    stop_when_asked,
    stoppable_preparation,
)
from tunekit.driver.successor import successor_of
from tunekit.driver.warm_start import earlier_searches
from tunekit.driver.widening import within_budget
from tunekit.engine.engines import Engine, cluster_address, is_connected, on_ray, without_ray
from tunekit.engine.placement import Machine, place, this_machine
from tunekit.environment import is_in_a_submitted_job
from tunekit.errors import IncompatibleSearch, SpecError, UserError
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.ledger import Watcher
from tunekit.ledger.state import SearchState
from tunekit.ledger.storage.folders import folder_at
from tunekit.spec.credentials import refuse_credentials
from tunekit.spec.model import Spec
from tunekit.spec.sections import ResourceSettings
from tunekit.tasks.user_code import refuse_while_importing
from tunekit.tracking.access import check_access
from tunekit.tracking.stores import recorded_uri, resolve_uri
from tunekit.tracking.tracker import Tracker

logger = logging.getLogger(__name__)


@dataclass(kw_only=True)
class RunOptions:
    """How to run a spec. The first fields are the arguments of `tunekit.search`."""

    out: PathLike | None = None
    fresh: bool = False
    watch: Watcher | None = None
    address: str | None = None
    retry_failed: bool = False
    accept_changes: bool = False
    prefers_local: bool = False
    """Whether to do without Ray, unless there is a cluster or a trial has several workers."""
    is_training: bool = False
    """Whether the spec is that of `train`, whose one configuration cannot be widened."""
    is_stored_spec: bool = False
    """Whether the spec comes from another search's ledger, and its secrets have been checked."""
    origin: SearchFolder | None = None
    """The folder of that search."""
    earlier_test_uses: int = 0
    """How often that search has scored the test split."""
    earlier_membership: Membership | None = None
    """The splits of that search, which this one is expected to have too."""
    started: float = field(default_factory=time.monotonic)
    """The `time.monotonic()` from which the time budget counts."""


@stopping_when_full()
def run_search(spec: Spec, options: RunOptions) -> EndedRun:
    """Run the search in the spec's folder until it finishes, fails or is stopped.

    Raises:
        UserError: The spec, the data or the folder is wrong, or the code has changed.
        DiskFull: There is no room for the search's files.
    """
    refuse_while_importing()
    folder = folder_at(options.out or _default_folder(spec))
    if is_in_a_submitted_job(folder.path):
        raise UserError(
            "the search would live in a submitted job's folder, which Ray deletes; "
            "give --out, or search.storage, as a URI or an absolute path"
        )
    folder.check_usable()
    earlier = None if options.fresh else folder.read_state()
    if earlier:
        spec = with_stored_shipped_spec(spec, earlier)
    if not options.is_stored_spec:
        refuse_credentials(spec.document, earlier.opened.spec if earlier else None)
    if earlier and has_work(earlier, spec, options.retry_failed):
        spec = with_recorded_env(earlier, spec)
    with stop_on_signals() as stop:
        try:
            state = _prepare_and_run(folder, spec, earlier, options, stop)
        except IncompatibleSearch as error:
            if earlier and not options.is_training:
                error.successor = successor_of(folder, earlier, spec, bool(options.out))
            raise
        except Abandoned:
            if so_far := folder.read_state():
                so_far.mark_stopped()
            return EndedRun(folder, spec, so_far, stop.signal_number)
    if stop.error:
        raise stop.error
    assert state.closed is not None
    is_interrupted = state.closed.outcome == "interrupted"
    return EndedRun(folder, spec, state, stop.signal_number if is_interrupted else None)


def _prepare_and_run(
    folder: SearchFolder,
    spec: Spec,
    earlier: SearchState | None,
    options: RunOptions,
    stop: StopRequest,
) -> SearchState:
    with ExitStack() as stack:
        with stoppable_preparation(folder, spec, stop):
            spec = with_local_data(spec)
            engine, machines = _choose_engine(spec, options, stop, stack)
            if spec.resources != ResourceSettings():  # Refused before the data takes its time.
                place(machines or this_machine(), spec.resources, spec.search)
            spec = fit_defaults(spec, earlier, machines)
            if earlier:
                check_same_spec(folder, earlier, spec, may_widen=not options.is_training)
                spec = within_budget(earlier, spec)
            spec = with_checked_sampler(spec)
            code = CodeSnapshot(spec)
            if earlier:
                check_resumable(
                    folder, earlier, spec, code, options.retry_failed, options.accept_changes
                )
            warm_start = earlier_searches(spec, earlier)
            uri = tracking_uri(spec, earlier)
            will_train = not earlier or has_work(earlier, spec, options.retry_failed)
            if uri and spec.tracking and will_train:
                check_access(uri, spec.tracking.experiment or spec.name)
            tracker = stack.enter_context(closing(Tracker(uri))) if uri else None
            prepared = prepare(spec)
            _warn_of_other_splits(options.earlier_membership, prepared.membership)
            from tunekit.driver.run import SearchRun  # It loads the report's libraries.

        if options.fresh and folder.has(folder.ledger):
            folder.check_usable()
            logger.info("The earlier search is now in %s", folder.move_aside())
        if code.edited():  # No trial has run yet, so an edit during the preparation is harmless.
            code = CodeSnapshot(spec)
        search = SearchRun(
            folder=folder,
            spec=spec,
            prepared=prepared,
            code=code,
            tracker=tracker,
            stop=stop,
            warm_start=warm_start,
            origin=options.origin or SearchFolder(spec.document.folder),
            earlier_test_uses=options.earlier_test_uses,
            retry_failed=options.retry_failed,
            accept_changes=options.accept_changes,
        )
        # After a stop while Ray starts, the folder is given up in the usual way.
        with folder.held(), stop_when_asked(folder, stop), suppress(Abandoned):
            return search.run(engine, options.started, options.watch)
        raise Abandoned


def _choose_engine(
    spec: Spec, options: RunOptions, stop: StopRequest, stack: ExitStack
) -> tuple[AbstractContextManager[Engine], list[Machine]]:
    """Return the engine, and the machines of its cluster if it has one.

    A cluster is joined at once, since defaults depend on its machines, and is left when `stack`
    closes. Any other engine starts only when it is entered.
    """
    address = options.address or cluster_address()
    if options.prefers_local and not address and spec.resources.workers <= 1:
        return without_ray(), []
    if not (address or is_connected()):
        return on_ray(), []
    # The watchdog outlasts the connection, since leaving a cluster can block too.
    watchdog = stack.enter_context(ExitStack())
    cluster = stack.enter_context(on_ray(address))
    watchdog.enter_context(exit_without_cluster(stop, cluster.is_reachable))
    return nullcontext(cluster), cluster.list_machines()


def _default_folder(spec: Spec) -> PathLike:
    parent = spec.search.storage or os.environ.get("TUNEKIT_STORAGE") or "runs"
    return (Storage(parent) / spec.name).uri if is_uri(parent) else Path(parent, spec.name)


def tracking_uri(spec: Spec, earlier: SearchState | None) -> str | None:
    """Return the MLflow store that the search tracks to, or None if tracking is off."""
    if spec.tracking is None:
        return None
    path = ("tracking", "uri")
    try:
        start = spec.document.resolve(path, ".")
        return resolve_uri(spec.tracking.uri, recorded_uri(earlier), start)
    except ValueError as error:
        spec.document.complain(path, str(error))
        raise SpecError(spec.document.problems) from None


def _warn_of_other_splits(earlier: Membership | None, now: Membership | None) -> None:
    if earlier and now and not now.is_split_like(earlier):
        logger.warning(
            "The splits are not the search's, since the data, its settings, search.seed or "
            "tunekit's version have changed. The scores do not compare with the search's, and the "
            "settings may have been chosen on what is now the test split"
        )
