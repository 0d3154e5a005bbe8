"""One driver's turn at a search, from opening the ledger to closing it."""

import logging
import uuid
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass

from tunekit.engine.engines import Engine
from tunekit.engine.slots import Slots
from tunekit.ledger import story
from tunekit.ledger.events import EarlierSearch, SearchClosed, SearchOpened
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.ledger import Ledger, Watcher
from tunekit.ledger.state import SearchState
from tunekit.ledger.views import write_provenance, write_spec, write_table
from tunekit.redaction import without_secrets
from tunekit.report.writing import refreshing, write_report
from tunekit.spec.model import FORMAT, Spec
from tunekit.strategy.study import write_study
from tunekit.tasks.task import Prepared
from tunekit.tracking.tracker import Tracker
from tunekit.workflows.assigning import assign
from tunekit.workflows.driver import Driver
from tunekit.workflows.provenance import provenance
from tunekit.workflows.resuming import check_same_data, check_same_spec, edited_code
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
    earlier_test_uses: int = 0
    warm_start: Sequence[EarlierSearch] = ()

    def run(
        self, started: float, watch: Watcher | None, starting: AbstractContextManager[Engine]
    ) -> SearchState:
        """A search that is finished starts no engine."""
        folder, spec, tracker = self.folder, self.spec, self.tracker
        if earlier := folder.read_state():
            check_same_spec(folder.address(), earlier, spec)
            check_same_data(folder.address(), earlier, self.prepared.fingerprint)
        finished = bool(earlier and earlier.is_finished_with(spec.search.model_dump()))
        with ExitStack() as stack:
            if finished:
                logger.info("%s is finished; --fresh starts it anew", spec.name)
            else:
                engine = stack.enter_context(starting)
                slots = Slots(engine.survey, spec.resources, spec.search)
                self._announce(earlier, slots)
            opened = self._opening(earlier, None if finished else slots)
            ledger = stack.enter_context(closing(Ledger(folder, earlier, opened, started, watch)))
            ledger.record(*self.warm_start)
            write_spec(folder, ledger.state)
            write_provenance(folder, ledger.state)
            if tracker:
                tracker.follow(folder)
            if not finished:
                driver = Driver(ledger, spec, self.prepared, self.stop, slots)
                assignment = assign(folder, spec, self.prepared, slots.first, opened.search_id)
                with refreshing(folder.path):
                    engine.run_jobs(driver, assignment, slots)
            ledger.record(_closing(folder, ledger.state, bool(self.stop) and not finished))
            write_table(folder, ledger.state)
            write_provenance(folder, ledger.state)
            write_report(folder.path, ledger.state)
            if tracker:
                self._fetch_kept(ledger.state)
                tracker.hang_up()  # MLflow catches up while Ray shuts down.
            write_study(folder.study, ledger.state, spec.space)
        if tracker and (behind := tracker.wait(in_a_hurry=lambda: bool(self.stop))):
            logger.warning("MLflow is behind: %s. The same command brings it up to date", behind)
        return ledger.state

    def _announce(self, earlier: SearchState | None, slots: Slots) -> None:
        logger.info("%s %s: %s", "Resuming" if earlier else "Starting", self.spec.name, slots.first)
        slots.announce()
        for file in edited_code(earlier, self.spec) if earlier else []:
            logger.warning("%s has changed since the last run; --fresh starts anew", file)

    def _fetch_kept(self, state: SearchState) -> None:
        """MLflow is given them from this machine."""
        assert self.spec.tracking is not None
        for trial in state.ranked()[: self.spec.tracking.keep]:
            assert trial.best is not None
            self.folder.fetch_checkpoint(trial.number, trial.best.epoch)

    def _opening(self, earlier: SearchState | None, slots: Slots | None) -> SearchOpened:
        resolved = self.spec.resolved()
        if self.tracker:
            resolved["tracking"]["uri"] = without_secrets(self.tracker.uri)
        return SearchOpened(
            format=FORMAT,
            search_id=earlier.opened.search_id if earlier else uuid.uuid4().hex,
            spec=resolved,
            epochs=self.prepared.epochs,
            fingerprint=self.prepared.fingerprint,
            provenance=provenance(self.spec, self.prepared, slots.machines) if slots else {},
            earlier_test_uses=self.earlier_test_uses,
        )


def _closing(folder: SearchFolder, state: SearchState, interrupted: bool) -> SearchClosed:
    if interrupted:
        return SearchClosed(outcome="interrupted")
    if state.winner() is None:
        return SearchClosed(outcome="failed", error=_why_no_winner(folder, state))
    if (delivered := state.delivered) and delivered.error and delivered.time > state.opened.time:
        error = (
            f"the winner's test or export failed: {delivered.error}\n"
            f"The traceback is in {folder.address(folder.output(delivered.trial))}. "
            "The same command tries again"
        )
        return SearchClosed(outcome="failed", error=error)
    return SearchClosed(outcome="finished")


def _why_no_winner(folder: SearchFolder, state: SearchState) -> str:
    if state.scored(1):
        return f"{story.unmet_constraints(state)}. A larger budget goes on searching"
    failed = [trial for trial in state.trials if trial.state == "failed"]
    if not failed:
        return "the time ran out before any trial had a score; give a larger search.time"
    error, count = Counter(trial.error for trial in failed).most_common(1)[0]
    first = next(trial for trial in failed if trial.error == error)
    return (
        f"no trial gave a score. {count} of {len(state.trials)} failed with: {error}\n"
        f"Its output is in {folder.address(folder.output(first.number))}. "
        "Once it is mended, add --fresh"
    )
