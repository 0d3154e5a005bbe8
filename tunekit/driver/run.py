"""One driver's turn at a search, from opening the ledger to closing it."""

import logging
import platform
import subprocess
import uuid
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import psutil

from tunekit.data.cache import digest
from tunekit.driver.assignment import assign
from tunekit.driver.changes import (
    CodeSnapshot,
    check_listing,
    files_in,
    have_changed,
    write_listing,
)
from tunekit.driver.finalization import ending
from tunekit.driver.guard import ResultGuard
from tunekit.driver.loop import Driver
from tunekit.driver.resume import (
    REMEDY,
    adds_scores,
    check_same_code,
    check_same_data,
    check_same_spec,
    has_work,
    own_data,
)
from tunekit.driver.stopping import StopRequest
from tunekit.engine.engines import Engine
from tunekit.engine.placement import Machine, describe_machines
from tunekit.engine.slots import Slots
from tunekit.ledger.events import EarlierSearch, SearchOpened
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.ledger import Ledger, Watcher
from tunekit.ledger.log import FORMAT
from tunekit.ledger.state import SearchState
from tunekit.ledger.views import write_provenance, write_spec, write_table
from tunekit.plurals import counted
from tunekit.redaction import without_secrets
from tunekit.report.writing import refreshing, write_report
from tunekit.spec.model import Spec
from tunekit.strategy.study import write_study
from tunekit.tasks.base.task import Prepared
from tunekit.tracking.tracker import Tracker

logger = logging.getLogger(__name__)

_MOST_TRIALS_IN_A_HURRIED_REPORT = 1000


@dataclass(frozen=True)
class SearchRun:
    """The caller holds the folder."""

    folder: SearchFolder
    spec: Spec
    prepared: Prepared
    tracker: Tracker | None
    stop: StopRequest
    earlier_test_uses: int = 0
    warm_start: Sequence[EarlierSearch] = ()
    retry_failed: bool = False
    accept_changes: bool = False

    def run(
        self, started: float, watch: Watcher | None, starting: AbstractContextManager[Engine]
    ) -> SearchState:
        """A search that is finished starts no engine."""
        folder, spec, tracker = self.folder, self.spec, self.tracker
        earlier, code = self._earlier(), CodeSnapshot(spec)
        finished = bool(earlier and not has_work(earlier, spec, self.retry_failed))
        changed = self._changes(earlier, code)
        with ExitStack() as stack:
            if finished:
                logger.info("%s is finished; --fresh starts it anew", spec.name)
            else:
                with self.stop.interrupting():
                    engine = stack.enter_context(starting)
                    slots = Slots(engine.list_machines, spec.resources, spec.search)
                self._announce(earlier, slots)
            opened = self._opening(earlier, None if finished else slots)
            if earlier and earlier.scored(1) and not adds_scores(earlier, spec, self.retry_failed):
                opened = replace(opened, code=earlier.opened.code)  # The scores remain that code's.
            else:
                opened = replace(opened, code=code.digests(), edited=changed)
            ledger = stack.enter_context(closing(Ledger(folder, earlier, opened, started, watch)))
            ledger.record(*self.warm_start)
            write_spec(folder, ledger.state)
            write_provenance(folder, ledger.state)
            if membership := self.prepared.membership:
                folder.write(folder.membership, membership.to_bytes())
            if tracker:
                tracker.follow(folder, spec.runtime.env)
            gave_up = not finished and self._drive(ledger, engine, slots, code)
            ledger.record(ending(folder, ledger.state, bool(self.stop) and not finished, gave_up))
            self._write_views(ledger.state)
        if tracker and (behind := tracker.wait(in_a_hurry=lambda: bool(self.stop))):
            logger.warning("MLflow is behind: %s. The same command brings it up to date", behind)
        return ledger.state

    def _earlier(self) -> SearchState | None:
        folder, fingerprint = self.folder, self.prepared.fingerprint
        if earlier := folder.read_state():
            check_same_spec(folder.address(), earlier, self.spec)
            check_same_data(folder.address(), earlier, fingerprint)
            if data := own_data(folder, self.spec, fingerprint):
                check_listing(folder, data, earlier.closed is None, REMEDY)
        return earlier

    def _changes(self, earlier: SearchState | None, code: CodeSnapshot) -> list[str]:
        """Return the files that have changed since the last run, unless that forbids going on."""
        if earlier is None:
            return []
        changed = code.changed_since(earlier.opened)
        if adds_scores(earlier, self.spec, self.retry_failed) and not self.accept_changes:
            check_same_code(self.folder.address(), changed)
        if changed:
            logger.warning("%s since the search last ran", have_changed(changed))
        return changed

    def _drive(self, ledger: Ledger, engine: Engine, slots: Slots, code: CodeSnapshot) -> bool:
        """Whether it gave up, since trials kept failing."""
        folder, spec, prepared = self.folder, self.spec, self.prepared
        if data := own_data(folder, spec, prepared.fingerprint):
            write_listing(folder, data)
        driver = Driver(ledger, spec, prepared, self.stop, slots)
        if self.retry_failed:
            driver.retry_failed()
        assignment = assign(folder, spec, prepared, slots.initial, ledger.state.opened.search_id)
        with refreshing(folder.path):
            engine.run_jobs(ResultGuard(driver, self.stop, code), assignment, slots)
        if data:
            write_listing(folder, data)
        return driver.has_given_up

    def _write_views(self, state: SearchState) -> None:
        write_table(self.folder, state)
        write_provenance(self.folder, state)
        if not self.stop or len(state.trials) <= _MOST_TRIALS_IN_A_HURRIED_REPORT:
            write_report(self.folder.path, state)
        if self.tracker:
            self._fetch_kept(state)
            self.tracker.hang_up()  # MLflow catches up while Ray shuts down.
        write_study(self.folder.study, state, self.spec.space)

    def _announce(self, earlier: SearchState | None, slots: Slots) -> None:
        logger.info(
            "%s %s: %s", "Resuming" if earlier else "Starting", self.spec.name, slots.initial
        )
        slots.announce()
        if earlier and earlier.failed() and earlier.scored(1) and not self.retry_failed:
            failed = counted(len(earlier.failed()), "trial")
            logger.info("%s failed before, which --retry-failed would run again", failed)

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
            env_names=sorted(
                {*self.spec.runtime.env, *(earlier.opened.env_names if earlier else [])}
            ),
            pausable=self.prepared.pausable,
        )


_GIT_SECONDS = 10


def provenance(spec: Spec, prepared: Prepared, machines: Sequence[Machine]) -> dict[str, Any]:
    code = Path.cwd() if isinstance(spec.task, str) else spec.task.folders[0]
    fingerprint = prepared.fingerprint
    if spec.data.path and not fingerprint:
        fingerprint = digest((name, size) for name, _, size in files_in(Path(spec.data.path)))
    return {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "python": platform.python_version(),
        "git": _git(code),
        "data_fingerprint": fingerprint,
        "hardware": _hardware(machines),
        "packages": _packages(),
    }


def _git(folder: Path) -> dict[str, Any] | None:
    """None outside a repository."""

    def ask(*words: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(folder), *words]
        options: dict[str, Any] = {"stderr": subprocess.DEVNULL, "timeout": _GIT_SECONDS}
        return subprocess.check_output(command, **options).decode(errors="replace").strip()

    with suppress(OSError, subprocess.SubprocessError):
        edited = ask("status", "--porcelain", "--untracked-files=no")
        return {"commit": ask("rev-parse", "HEAD"), "uncommitted_changes": bool(edited)}
    return None


def _hardware(machines: Sequence[Machine]) -> dict[str, Any]:
    """The driver's own, and the nodes that it could use."""
    processor = platform.machine()
    with suppress(OSError, StopIteration), Path("/proc/cpuinfo").open() as lines:
        processor = next(line for line in lines if "model name" in line).partition(":")[2].strip()
    return {
        "system": platform.platform(),
        "processor": processor,
        "memory_gb": round(psutil.virtual_memory().total / 1e9, 1),
        "nodes": describe_machines(machines).removeprefix("there are "),
    }


def _packages() -> dict[str, str]:
    """Of two copies of a package, the one that Python finds first."""
    headers = [each.metadata for each in distributions()]
    found = {each["Name"].lower(): each["Version"] for each in reversed(headers) if each["Name"]}
    return dict(sorted(found.items()))
