"""One run of a search, from opening its ledger to closing it."""

import logging
import platform
import re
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
from tunekit.driver.changes import CodeSnapshot, describe_changed, list_data_files, write_listing
from tunekit.driver.checkpoints import CheckpointManager
from tunekit.driver.holdout import holdout_key, record_uses, uses_beside
from tunekit.driver.job_setup import create_job_config
from tunekit.driver.loop import Driver
from tunekit.driver.outcome import closing_event
from tunekit.driver.resume import (
    READING_VERSION,
    adds_scores,
    check_resumable,
    check_same_data,
    data_to_list,
    has_work,
)
from tunekit.driver.stopping import StopRequest
from tunekit.driver.widening import announce_widening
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
from tunekit.spec.command import Command
from tunekit.spec.model import Spec
from tunekit.spec.references import Reference
from tunekit.strategy.schedulers import create_scheduler
from tunekit.strategy.study import write_study
from tunekit.tasks.base.task import Prepared
from tunekit.tracking.tracker import Tracker

logger = logging.getLogger(__name__)

_MAX_TRIALS_REPORTED_AFTER_A_STOP = 1000
"""The report of a larger search would hold up a stop for too long."""
_NAME_OR_VERSION = re.compile(r"^(Name|Version): *(\S+)", re.MULTILINE)
_GIT_SECONDS = 10


@dataclass(frozen=True, kw_only=True)
class SearchRun:
    """One run of a prepared search. A search that is resumed or extended has several."""

    folder: SearchFolder
    spec: Spec
    prepared: Prepared
    code: CodeSnapshot
    tracker: Tracker | None
    stop: StopRequest
    warm_start: Sequence[EarlierSearch]
    origin: SearchFolder
    """Where the spec comes from. That is a search's folder for a retraining or a narrowed spec."""
    earlier_test_uses: int
    retry_failed: bool
    accept_changes: bool

    def run(
        self, engine: AbstractContextManager[Engine], started: float, watch: Watcher | None
    ) -> SearchState:
        """Run all jobs and return the final state. The caller has locked the folder.

        Args:
            engine: It is entered only if the search has work left.
            started: The `time.monotonic()` from which the time budget counts.
            watch: It is called with the state and each event, once the ledger holds the event.
        """
        folder, spec, tracker = self.folder, self.spec, self.tracker
        earlier = folder.read_state()
        changed = self._check_resumable(earlier) if earlier else []
        with ExitStack() as stack:
            slots = None
            if earlier and not has_work(earlier, spec, self.retry_failed):
                logger.info("%s is finished; --fresh starts it anew", spec.name)
            else:
                with self.stop.interrupting():
                    running = stack.enter_context(engine)
                    slots = Slots(running.list_machines, spec.resources, spec.search)
                self._announce(earlier, slots)
            opened = self._opening_event(earlier, slots, changed)
            ledger = stack.enter_context(closing(Ledger(folder, earlier, opened, started, watch)))
            ledger.record(*self.warm_start)
            write_spec(folder, ledger.state)
            write_provenance(folder, ledger.state)
            if membership := self.prepared.membership:
                folder.write(folder.membership, membership.to_bytes())
            if tracker:
                tracker.follow(folder, spec.runtime.env)
            gave_up = interrupted = False
            if slots:
                gave_up = self._run_jobs(ledger, running, slots)
                interrupted = bool(self.stop)
            else:
                self._enforce_disk_limit(ledger)
            ledger.record(closing_event(folder, ledger.state, interrupted, gave_up))
            self._write_views(ledger.state)
        if tracker and (behind := tracker.wait(is_cancelled=lambda: bool(self.stop))):
            logger.warning("MLflow is behind: %s. The same command brings it up to date", behind)
        return ledger.state

    def _check_resumable(self, earlier: SearchState) -> list[str]:
        """Return the changed code files. Another driver may have run since the first check."""
        changed = check_resumable(
            self.folder, earlier, self.spec, self.code, self.retry_failed, self.accept_changes
        )
        check_same_data(self.folder, earlier, self.spec, self.prepared)
        if changed:
            logger.warning("%s since the search last ran", describe_changed(changed))
        return changed

    def _announce(self, earlier: SearchState | None, slots: Slots) -> None:
        verb = "Resuming" if earlier else "Starting"
        logger.info("%s %s: %s", verb, self.spec.name, slots.initial)
        slots.announce(self.spec.goal)
        if earlier:
            announce_widening(earlier, self.spec)
        if earlier and earlier.failed() and earlier.scored(1) and not self.retry_failed:
            failed = counted(len(earlier.failed()), "trial")
            logger.info("%s failed before, which --retry-failed would run again", failed)

    def _opening_event(
        self, earlier: SearchState | None, slots: Slots | None, changed: list[str]
    ) -> SearchOpened:
        spec, prepared = self.spec, self.prepared
        resolved = spec.resolved()
        if self.tracker:
            resolved["tracking"]["uri"] = without_secrets(self.tracker.uri)
        search_id = earlier.opened.search_id if earlier else uuid.uuid4().hex
        opened = SearchOpened(
            format=FORMAT,
            search_id=search_id,
            spec=resolved,
            epochs=prepared.epochs,
            fingerprint=prepared.fingerprint,
            provenance=_provenance(spec, prepared, slots.machines) if slots else {},
            earlier_test_uses=self._test_uses_of_others(earlier, search_id),
            env_names=sorted({*spec.runtime.env, *(earlier.opened.env_names if earlier else [])}),
            pausable=prepared.is_class,
            suggests=prepared.adapter == "optuna",
            by_folds=prepared.by_folds,
            reading=READING_VERSION,
            data=prepared.describe(),
            guesses=prepared.guesses,
        )
        if earlier and earlier.scored(1) and not adds_scores(earlier, spec, self.retry_failed):
            return replace(opened, code=earlier.opened.code)  # The scores remain that code's.
        return replace(opened, code=self.code.digests(), edited=changed)

    def _test_uses_of_others(self, earlier: SearchState | None, search_id: str) -> int:
        """Return how often other searches have scored the test split. The count never falls."""
        folders = [self.folder, *([self.origin] if self.origin.has(self.origin.ledger) else [])]
        found = uses_beside(folders, self._holdout_key(), search_id)
        return max(
            found, self.earlier_test_uses, earlier.opened.earlier_test_uses if earlier else 0
        )

    def _holdout_key(self) -> str:
        return holdout_key(self.spec.resolved(), self.prepared.membership)

    def _run_jobs(self, ledger: Ledger, engine: Engine, slots: Slots) -> bool:
        """Run jobs until none is left, and return whether the driver gave up on failing trials."""
        folder, spec, prepared = self.folder, self.spec, self.prepared
        if data := data_to_list(folder, spec, prepared.fingerprint):
            write_listing(folder, data)
        driver = Driver(ledger, spec, prepared, self.stop, slots, self.code)
        if self.retry_failed:
            driver.retry_failed()
        search_id = ledger.state.opened.search_id
        config = create_job_config(folder, spec, prepared, slots.initial, search_id)
        with refreshing(folder):
            engine.run_jobs(driver, config, slots)
        if data:
            write_listing(folder, data)
        return driver.has_given_up

    def _enforce_disk_limit(self, ledger: Ledger) -> None:
        """Free the space that a finished search takes beyond a `search.disk` that was lowered."""
        spec = self.spec
        scheduler = create_scheduler(
            spec.space, spec.search, ledger.state, self.prepared.planner, 1
        )
        CheckpointManager(ledger, scheduler.retention).enforce_disk_limit()

    def _write_views(self, state: SearchState) -> None:
        write_table(self.folder, state)
        record_uses(self.folder, state, self._holdout_key())
        write_provenance(self.folder, state)
        if not self.stop or len(state.trials) <= _MAX_TRIALS_REPORTED_AFTER_A_STOP:
            write_report(self.folder.path, state, self.folder.address())
        if self.tracker:
            self._fetch_kept_checkpoints(state)
            self.tracker.end_input()  # MLflow catches up while Ray shuts down.
        write_study(self.folder.study, state, state.suggested.added_to(self.spec.space))

    def _fetch_kept_checkpoints(self, state: SearchState) -> None:
        """Fetch the best trials' checkpoints, since MLflow is given them from this machine."""
        assert self.spec.tracking is not None
        for trial in state.ranked()[: self.spec.tracking.keep]:
            assert trial.best is not None
            self.folder.fetch_checkpoint(trial.number, trial.best.epoch)


def _provenance(spec: Spec, prepared: Prepared, machines: Sequence[Machine]) -> dict[str, Any]:
    """Return what it takes to repeat a search, besides its spec and seeds."""
    code = Path(spec.runtime.working_dir or ".") if isinstance(spec.task, Command) else Path.cwd()
    if isinstance(spec.task, Reference):
        code = spec.task.folders[0]
    fingerprint = prepared.fingerprint
    if spec.data.path and not fingerprint:
        fingerprint = digest(
            (name, size) for name, _, size in list_data_files(Path(spec.data.path))
        )
    return {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "python": platform.python_version(),
        "git": _git_state(code),
        "data_fingerprint": fingerprint,
        "hardware": _hardware(machines),
        "packages": _package_versions(),
    }


def _git_state(folder: Path) -> dict[str, Any] | None:
    """Return the commit of the repository that holds `folder`, or None outside of one."""

    def git(*words: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(folder), *words]
        options: dict[str, Any] = {"stderr": subprocess.DEVNULL, "timeout": _GIT_SECONDS}
        return subprocess.check_output(command, **options).decode(errors="replace").strip()

    with suppress(OSError, subprocess.SubprocessError):
        edited = git("status", "--porcelain", "--untracked-files=no")
        return {"commit": git("rev-parse", "HEAD"), "uncommitted_changes": bool(edited)}
    return None


def _hardware(machines: Sequence[Machine]) -> dict[str, Any]:
    """Describe the driver's machine, and the nodes that it can use."""
    processor = platform.machine()
    with suppress(OSError, StopIteration), Path("/proc/cpuinfo").open() as lines:
        processor = next(line for line in lines if "model name" in line).partition(":")[2].strip()
    return {
        "system": platform.platform(),
        "processor": processor,
        "memory_gb": round(psutil.virtual_memory().total / 1e9, 1),
        "nodes": describe_machines(machines).removeprefix("there are "),
    }


def _package_versions() -> dict[str, str]:
    """Return each package's version. Of two copies, the one that Python finds first counts."""
    found = dict[str, str]()
    for distribution in distributions():
        # `distribution.metadata` would parse each package's whole README, which is slow.
        text = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO") or ""
        headers = dict(_NAME_OR_VERSION.findall(text.partition("\n\n")[0]))
        if "Name" in headers and "Version" in headers:
            found.setdefault(headers["Name"].lower(), headers["Version"])
    return dict(sorted(found.items()))
