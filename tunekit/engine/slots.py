"""The room for jobs on a cluster whose nodes come and go, and each job's share of a GPU."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace

from tunekit.contract import Job
from tunekit.engine.placement import DoesNotFit, Machine, Placement, place, round_down_share
from tunekit.goal import Goal
from tunekit.plurals import counted
from tunekit.spec.sections import ResourceSettings, SearchSettings

logger = logging.getLogger(__name__)

_REFRESH_SECONDS = 1.0
_MAX_MICRO_BATCHES = 8
_HEADROOM = 1.25
"""Other configurations need more GPU memory than those that were measured."""


@dataclass
class GpuPacker:
    """Chooses how much of a GPU a trial gets, from the memory that trials have used.

    All trials get one share, so that any of them fits the slot that another leaves.
    """

    gpus: float
    """The share until a trial has been measured."""
    max_per_gpu: int = 1
    """The most trials on one GPU."""
    _peak: float | None = None
    _is_warm: bool = False

    def observe(self, share_of_a_gpu: float, is_warm: bool = True) -> None:
        """Take note of an epoch's peak memory, as a fraction of the GPU's.

        A first epoch is not warm, since it may fill a cache or try out cuDNN's algorithms. It
        counts only until a warm one has been measured.
        """
        if is_warm and not self._is_warm:
            self._peak = None
            self._is_warm = True
        if is_warm == self._is_warm:
            self._peak = max(share_of_a_gpu, self._peak or 0)

    @property
    def has_observed(self) -> bool:
        """Whether the share follows from a measurement."""
        return self._peak is not None

    @property
    def share(self) -> float:
        """The GPUs that the next job gets."""
        if self.max_per_gpu == 1 or not self._peak:
            return self.gpus
        fitting = math.floor(1 / (self._peak * _HEADROOM))
        return round_down_share(1 / max(1, min(self.max_per_gpu, fitting)))


def next_oom_attempt(job: Job) -> tuple[int, float] | None:
    """Return the micro-batches and GPUs to try after `job` ran out of GPU memory, if any are left.

    A larger share comes first, since splitting the batch changes what batch norm computes.
    """
    if 0 < job.gpus < 1:
        trials_per_gpu = max(1, round(1 / job.gpus) // 2)
        return job.micro_batches, round_down_share(1 / trials_per_gpu)
    if job.micro_batches < _MAX_MICRO_BATCHES:
        return 2 * job.micro_batches, job.gpus
    return None


class Slots:
    """Tells whether there is room for another job. Raises `DoesNotFit` if there never can be.

    Nodes that can be launched count, since jobs that wait for them are what launches them.

    Attributes:
        machines: The machines at the latest `refresh`.
        initial: The placement on the machines that the run began with.
    """

    def __init__(
        self,
        list_machines: Callable[[], list[Machine]],
        asked: ResourceSettings,
        search: SearchSettings,
    ) -> None:
        self._list_machines = list_machines
        self._asked = asked
        self._search = search
        self.machines = list_machines()
        self._refreshed_at = time.monotonic()
        self.initial = place(self.machines, asked, search)
        self._placements: dict[float, Placement] = {}

    def announce(self, goal: Goal) -> None:
        """Tell the user if too few trials fit, or if their latencies would not compare."""
        wanted = self._search.concurrency
        if wanted != "auto" and self.initial.slots < min(wanted, self._search.trials or math.inf):
            logger.warning("search.concurrency is more than fits; lower `resources` to fit more")
        usable = filter(self.initial.workers_on, self.machines)
        types = sorted({machine.accelerator for machine in usable if machine.accelerator})
        if "latency_ms" in goal.metrics and self.initial.gpus and len(types) > 1:
            logger.warning(
                "Trials may run on GPUs of several types (%s), so a trial's latency_ms depends on "
                "where it runs. To keep to one type, add resources.accelerator=%s",
                ", ".join(types),
                types[0],
            )
        self._log_if_waiting()

    def packer(self) -> GpuPacker:
        """Return a packer that leaves each trial a CPU, and shares no GPU while another is idle."""
        asked, initial = self._asked, self.initial
        if asked.gpus != "auto" or asked.workers > 1 or not initial.gpus:
            return GpuPacker(initial.gpus)
        cpus_per_trial = 1 if asked.cpus == "auto" else asked.cpus
        cpus_per_gpu = min(
            machine.cpus / machine.gpus for machine in self.machines if initial.workers_on(machine)
        )
        limits = [asked.trials_per_gpu, int(cpus_per_gpu / cpus_per_trial)]
        for wanted in (self._search.trials, self._search.concurrency):
            if isinstance(wanted, int):
                limits.append(math.ceil(wanted / initial.slots))
        return GpuPacker(initial.gpus, max(1, min(limits)))

    def placement(self, gpus: float) -> Placement:
        """Return the placement of jobs whose workers each take `gpus`.

        While nothing fits it has one slot, so that one job waits for the nodes to come back.
        """
        if gpus not in self._placements:
            asked = self._asked.model_copy(update={"gpus": gpus})
            try:
                self._placements[gpus] = place(self.machines, asked, self._search)
            except DoesNotFit:
                self._placements[gpus] = replace(self.initial, slots=1, gpus=gpus)
        return self._placements[gpus]

    def has_room(self, running: Iterable[Job], gpus: float) -> bool:
        """Whether a job whose workers each take `gpus` fits beside those that are running."""
        shares = Counter([gpus, *(job.gpus for job in running)]).items()
        return sum(jobs / self.placement(share).slots for share, jobs in shares) < 1 + 1e-9

    def is_short_of_nodes(self, running: Collection[Job]) -> bool:
        """Whether some of these jobs have to wait for a node to be launched."""
        smallest = self.placement(min(job.gpus for job in running))
        return len(running) > smallest.trials_on(self._machines_up())

    def refresh(self, now: bool = False) -> bool:
        """List the machines again, and return whether a node has left.

        This does nothing within a second of the last time, unless `now` is true.
        """
        if not now and time.monotonic() - self._refreshed_at < _REFRESH_SECONDS:
            return False
        before = {machine.node for machine in self._machines_up()}
        self.machines = self._list_machines()
        self._refreshed_at = time.monotonic()
        after = {machine.node for machine in self._machines_up()}
        if before != after:
            self._placements.clear()
            changes = {"joined": after - before, "left": before - after}
            summary = " and ".join(
                f"{counted(len(nodes), 'node')} {verb}" for verb, nodes in changes.items() if nodes
            )
            logger.info("%s; the cluster has %d", summary, len(after))
            self._log_if_waiting()
        return bool(before - after)

    def _machines_up(self) -> list[Machine]:
        return [machine for machine in self.machines if machine.is_up]

    def _log_if_waiting(self) -> None:
        if not self.initial.trials_on(self._machines_up()):
            which = "the autoscaler to launch" if self.initial.trials_on(self.machines) else "new"
            needs = self.initial.describe_trial()
            logger.info("Waiting for %s nodes, since a trial needs %s", which, needs)
