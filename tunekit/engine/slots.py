"""The room for jobs on a cluster whose nodes come and go."""

import logging
import math
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

from tunekit.contract import Job
from tunekit.engine.placement import DoesNotFit, Machine, Placement, fraction, place
from tunekit.plurals import counted
from tunekit.spec.sections import ResourceSettings, SearchSettings

logger = logging.getLogger(__name__)

_SURVEY_SECONDS = 1.0


MAX_MICRO_BATCHES = 8

_HEADROOM = 1.25
"""Other configurations need more than those that were measured."""


@dataclass
class GpuPacker:
    """All trials get one share, so that any of them fits the slot that another leaves."""

    gpus: float
    """Until a trial has been measured."""
    most: int = 1
    """Trials on one GPU."""
    _peak: float | None = None
    _is_warm: bool = False

    def observe(self, share_of_a_gpu: float, is_warm: bool = True) -> None:
        """First epochs, in which cuDNN tries algorithms, count only until a later one does."""
        if is_warm > self._is_warm:
            self._peak, self._is_warm = None, True
        if is_warm == self._is_warm:
            self._peak = max(share_of_a_gpu, self._peak or 0)

    @property
    def share(self) -> float:
        if self.most == 1 or not self._peak:
            return self.gpus
        return fraction(1 / max(1, min(self.most, math.floor(1 / (self._peak * _HEADROOM)))))


def next_oom_attempt(job: Job) -> tuple[int, float] | None:
    """The micro-batches and GPUs of the next attempt, if there is anything left to try.

    A larger share comes first, since splitting the batch changes what batch norm computes.
    """
    if 0 < job.gpus < 1:
        return job.micro_batches, fraction(1 / max(1, round(1 / job.gpus) // 2))
    if job.micro_batches < MAX_MICRO_BATCHES:
        return 2 * job.micro_batches, job.gpus
    return None


class Slots:
    """Nodes that can be launched count, since jobs that wait for them are what launches them."""

    def __init__(
        self, survey: Callable[[], list[Machine]], asked: ResourceSettings, search: SearchSettings
    ) -> None:
        """Raises `UserError` if no trial could ever run."""
        self._survey, self._asked, self._search = survey, asked, search
        self.machines, self._surveyed = survey(), time.monotonic()
        self.initial = place(self.machines, asked, search)
        self._placements: dict[float, Placement] = {}

    def announce(self) -> None:
        wanted = self._search.concurrency
        if wanted != "auto" and self.initial.slots < min(wanted, self._search.trials or math.inf):
            logger.warning("search.concurrency is more than fits; lower `resources` to fit more")
        self._tell_of_waiting()

    def packer(self) -> GpuPacker:
        """Packed trials keep a CPU each, and share no GPU while another would stand idle."""
        asked, first = self._asked, self.initial
        if asked.gpus != "auto" or asked.workers > 1 or not first.gpus:
            return GpuPacker(first.gpus)
        each = 1 if asked.cpus == "auto" else asked.cpus
        cpus = min(
            machine.cpus / machine.gpus for machine in self.machines if first.room_on(machine)
        )
        limits = [asked.trials_per_gpu, int(cpus / each)]
        for wanted in (self._search.trials, self._search.concurrency):
            limits += [math.ceil(wanted / first.slots)] if isinstance(wanted, int) else []
        return GpuPacker(first.gpus, max(1, min(limits)))

    def placement(self, gpus: float) -> Placement:
        """While nothing fits, one job waits for the nodes to come back."""
        if gpus not in self._placements:
            found, asked = replace(self.initial, slots=1, gpus=gpus), self._asked
            with suppress(DoesNotFit):
                found = place(self.machines, asked.model_copy(update={"gpus": gpus}), self._search)
            self._placements[gpus] = found
        return self._placements[gpus]

    def has_room(self, running: Iterable[Job], gpus: float) -> bool:
        shares = [gpus, *(job.gpus for job in running)]
        return sum(1 / self.placement(share).slots for share in shares) < 1 + 1e-9

    def is_short_of_nodes(self, running: Collection[Job]) -> bool:
        up = [machine for machine in self.machines if machine.is_up]
        return len(running) > self.placement(min(job.gpus for job in running)).trials_on(up)

    def refresh(self, now: bool = False) -> bool:
        """Whether a node has left."""
        if not now and time.monotonic() - self._surveyed < _SURVEY_SECONDS:
            return False
        before, self.machines, self._surveyed = self.machines, self._survey(), time.monotonic()
        were, are = ({m.node for m in machines if m.is_up} for machines in (before, self.machines))
        if were != are:
            self._placements.clear()
            news = [(are - were, "joined"), (were - are, "left")]
            told = " and ".join(f"{counted(len(n), 'node')} {did}" for n, did in news if n)
            logger.info("%s; the cluster has %d", told, len(are))
            self._tell_of_waiting()
        return bool(were - are)

    def _tell_of_waiting(self) -> None:
        if not self.initial.trials_on([machine for machine in self.machines if machine.is_up]):
            how = "the autoscaler to launch" if self.initial.trials_on(self.machines) else "new"
            logger.info("Waiting for %s nodes, since a trial needs %s", how, self.initial.share)
