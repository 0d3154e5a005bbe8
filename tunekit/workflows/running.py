"""One driver's turn at a search, from opening the ledger to closing it."""

import logging
import uuid
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

from tunekit.contract import Context
from tunekit.data.cache import cache_folder
from tunekit.engine.cluster import cluster_size, local_ray
from tunekit.engine.placement import Placement, place
from tunekit.engine.worker import Assignment
from tunekit.ledger.events import SearchClosed, SearchOpened
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.ledger import Ledger, Watcher
from tunekit.ledger.state import SearchState
from tunekit.ledger.views import write_spec, write_table
from tunekit.spec.model import FORMAT, Spec
from tunekit.strategy.study import write_study
from tunekit.tasks.task import Prepared
from tunekit.tracking.stores import without_secrets
from tunekit.tracking.tracker import Tracker
from tunekit.workflows.driver import Driver
from tunekit.workflows.resuming import check_same_data, check_same_spec, is_finished
from tunekit.workflows.signals import StopRequest

logger = logging.getLogger(__name__)


def run_search(
    folder: SearchFolder,
    spec: Spec,
    prepared: Prepared,
    tracker: Tracker | None,
    stop: StopRequest,
    started: float,
    watch: Watcher | None,
) -> SearchState:
    """The caller holds the folder."""
    if earlier := folder.read_state():
        check_same_spec(folder.path, earlier, spec)
        check_same_data(folder.path, earlier, prepared.fingerprint)
    finished = is_finished(earlier, spec)
    opened = _opening(earlier, spec, prepared, tracker)
    with ExitStack() as stack:
        placement = None
        if finished:
            logger.info("This search is finished. A larger budget extends it; --fresh starts anew")
        else:
            stack.enter_context(local_ray())
            placement = place(*cluster_size(), spec.resources, spec.search)
            logger.info("%s %s: %s", "Resuming" if earlier else "Starting", spec.name, placement)
        ledger = stack.enter_context(closing(Ledger(folder, earlier, opened, started, watch)))
        write_spec(folder, ledger.state)
        if tracker:
            tracker.follow(folder)
        if placement:
            from tunekit.engine.dispatch import run_jobs

            driver = Driver(ledger, spec, prepared, stop)
            run_jobs(driver, _assignment(folder, spec, prepared, placement), placement)
        ledger.record(_closing(folder, ledger.state, bool(stop) and not finished))
        write_table(folder, ledger.state)
        if tracker:
            tracker.hang_up()  # MLflow catches up while Ray shuts down.
        write_study(folder.study, ledger.state, spec.space)
    if tracker and (behind := tracker.wait(in_a_hurry=lambda: bool(stop))):
        logger.warning("MLflow is behind: %s. The same command brings it up to date", behind)
    return ledger.state


def _opening(
    earlier: SearchState | None, spec: Spec, prepared: Prepared, tracker: Tracker | None
) -> SearchOpened:
    resolved = spec.resolved()
    if tracker:
        resolved["tracking"]["uri"] = without_secrets(tracker.uri)
    return SearchOpened(
        format=FORMAT,
        search_id=earlier.opened.search_id if earlier else uuid.uuid4().hex,
        spec=resolved,
        epochs=prepared.epochs,
        fingerprint=prepared.fingerprint,
    )


def _assignment(
    folder: SearchFolder, spec: Spec, prepared: Prepared, placement: Placement
) -> Assignment:
    cache_folder().mkdir(parents=True, exist_ok=True)
    context = Context(
        epochs=prepared.epochs,
        data=Path(spec.data.path) if spec.data.path else None,
        cache=cache_folder(),
        device_type="cuda" if placement.gpus else "cpu",
        settings=prepared.settings,
    )
    return Assignment(
        trainer=prepared.trainer,
        goal=spec.goal,
        context=context,
        folder=folder,
        working_dir=Path(spec.runtime.working_dir or Path.cwd()),
        threads=placement.threads,
        env=spec.runtime.env,
    )


def _closing(folder: SearchFolder, state: SearchState, interrupted: bool) -> SearchClosed:
    if interrupted:
        return SearchClosed(outcome="interrupted")
    if state.winner() is None:
        return SearchClosed(outcome="failed", error=_why_no_winner(folder, state))
    if (delivered := state.delivered) and delivered.error and delivered.time > state.opened.time:
        error = (
            f"the winner's test or export failed: {delivered.error}\n"
            f"The traceback is in {folder.output(delivered.trial)}. The same command tries again"
        )
        return SearchClosed(outcome="failed", error=error)
    return SearchClosed(outcome="finished")


def _why_no_winner(folder: SearchFolder, state: SearchState) -> str:
    failed = [trial for trial in state.trials if trial.state == "failed"]
    if not failed:
        return "the time ran out before any trial had a score; give a larger search.time"
    error, count = Counter(trial.error for trial in failed).most_common(1)[0]
    first = next(trial for trial in failed if trial.error == error)
    return (
        f"no trial gave a score. {count} of {len(state.trials)} failed with: {error}\n"
        f"The traceback is in {folder.output(first.number)}. Once it is mended, add --fresh"
    )
