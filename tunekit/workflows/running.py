"""One driver's turn at a search, from opening the ledger to closing it."""

import logging
import uuid
from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import dataclass

from tunekit.engine.engines import on_ray, without_ray
from tunekit.engine.placement import place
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
from tunekit.workflows.assigning import assign
from tunekit.workflows.driver import Driver
from tunekit.workflows.resuming import check_same_data, check_same_spec, edited_code, is_finished
from tunekit.workflows.signals import StopRequest

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Turn:
    """The caller holds the folder."""

    folder: SearchFolder
    spec: Spec
    prepared: Prepared
    tracker: Tracker | None
    stop: StopRequest

    def run(self, started: float, watch: Watcher | None, with_ray: bool) -> SearchState:
        folder, spec, tracker = self.folder, self.spec, self.tracker
        if earlier := folder.read_state():
            check_same_spec(folder.path, earlier, spec)
            check_same_data(folder.path, earlier, self.prepared.fingerprint)
        finished = is_finished(earlier, spec)
        with ExitStack() as stack:
            if finished:
                logger.info("%s is finished; --fresh starts it anew", spec.name)
            else:
                engine = stack.enter_context(on_ray() if with_ray else without_ray())
                placement = place(engine.cpus, engine.gpus, spec.resources, spec.search)
                logger.info(
                    "%s %s: %s", "Resuming" if earlier else "Starting", spec.name, placement
                )
                for file in edited_code(earlier, spec) if earlier else []:
                    logger.warning("%s has changed since the last run; --fresh starts anew", file)
            opened = self._opening(earlier)
            ledger = stack.enter_context(closing(Ledger(folder, earlier, opened, started, watch)))
            write_spec(folder, ledger.state)
            if tracker:
                tracker.follow(folder)
            if not finished:
                driver = Driver(ledger, spec, self.prepared, self.stop)
                engine.run_jobs(driver, assign(folder, spec, self.prepared, placement), placement)
            ledger.record(_closing(folder, ledger.state, bool(self.stop) and not finished))
            write_table(folder, ledger.state)
            if tracker:
                tracker.hang_up()  # MLflow catches up while Ray shuts down.
            write_study(folder.study, ledger.state, spec.space)
        if tracker and (behind := tracker.wait(in_a_hurry=lambda: bool(self.stop))):
            logger.warning("MLflow is behind: %s. The same command brings it up to date", behind)
        return ledger.state

    def _opening(self, earlier: SearchState | None) -> SearchOpened:
        resolved = self.spec.resolved()
        if self.tracker:
            resolved["tracking"]["uri"] = without_secrets(self.tracker.uri)
        return SearchOpened(
            format=FORMAT,
            search_id=earlier.opened.search_id if earlier else uuid.uuid4().hex,
            spec=resolved,
            epochs=self.prepared.epochs,
            fingerprint=self.prepared.fingerprint,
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
        f"Its output is in {folder.output(first.number)}. Once it is mended, add --fresh"
    )
