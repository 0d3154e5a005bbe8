"""How many trials run at once, and what each one gets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tunekit.engine.machines import Machine, described
from tunekit.errors import UserError
from tunekit.plurals import counted
from tunekit.spec.sections import ResourceSettings, SearchSettings

MAX_AUTO_SLOTS = 8
"""For each machine, on CPUs. More trials at once would leave the sampler little to learn from."""

_RESOLUTION = 10_000
"""Ray counts resources in such parts."""


class DoesNotFit(UserError):
    pass


@dataclass(frozen=True)
class Placement:
    slots: int
    cpus: float
    gpus: float
    """Both are for each of a trial's workers."""
    workers: int = 1
    accelerator: str | None = None

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))

    def room_on(self, machine: Machine) -> int:
        """How many workers fit."""
        if self.accelerator not in (None, machine.accelerator):
            return 0
        fitting = [_whole(machine.cpus / self.cpus)]
        if self.gpus:  # A fraction cannot span two GPUs.
            each = (
                machine.gpus * _whole(1 / self.gpus) if self.gpus < 1 else machine.gpus / self.gpus
            )
            fitting.append(_whole(each))
        return min(fitting)

    def trials_on(self, machines: Sequence[Machine]) -> int:
        return sum(map(self.room_on, machines)) // self.workers

    @property
    def share(self) -> str:
        kind = f" ({self.accelerator})" if self.accelerator else ""
        gpus = f" and {counted(self.gpus, 'GPU')}{kind}" if self.gpus else ""
        workers = f"{self.workers} workers of " if self.workers > 1 else ""
        return f"{workers}{counted(self.cpus, 'CPU')}{gpus}"

    def __str__(self) -> str:
        each = " each" if self.slots > 1 else ""
        return f"{counted(self.slots, 'trial')} at a time, with {self.share}{each}"


def place(
    machines: Sequence[Machine], asked: ResourceSettings, search: SearchSettings
) -> Placement:
    """Share the machines among as many trials as fit. `auto` takes a whole GPU if there is one."""
    has_gpu = asked.accelerator or any(machine.gpus for machine in machines)
    gpus = float(bool(has_gpu)) if asked.gpus == "auto" else asked.gpus
    least = Placement(0, 1 / _RESOLUTION, gpus, asked.workers, asked.accelerator)
    usable = [machine for machine in machines if least.room_on(machine)]
    least = replace(least, cpus=_least_cpus(usable, least) if asked.cpus == "auto" else asked.cpus)
    limits = [least.trials_on(usable), search.trials or math.inf]
    if not limits[0]:
        raise DoesNotFit(
            f"a trial asks for {least.share}, but {described(machines)}; change `resources`"
        )
    if search.concurrency != "auto":
        limits.append(search.concurrency)
    elif not gpus and asked.cpus == "auto":
        limits.append(MAX_AUTO_SLOTS * len(usable))
    found = replace(least, slots=int(min(limits)))
    if asked.cpus != "auto":
        return found
    # Each takes as many whole CPUs as leave room for all, and fit on any of the machines.
    wider = (replace(found, cpus=n) for n in range(int(min(m.cpus for m in usable)), 1, -1))
    return next((each for each in wider if each.trials_on(usable) >= found.slots), found)


def fraction(number: float) -> float:
    """Rounded down to what Ray can count, so that three thirds fit into one."""
    return _whole(number * _RESOLUTION) / _RESOLUTION


def _least_cpus(machines: Sequence[Machine], share: Placement) -> float:
    """One, unless a GPU would then stand idle for lack of them."""
    each = [machine.cpus / share.room_on(machine) for machine in machines if share.gpus]
    return fraction(min([1, *each]))


def _whole(number: float) -> int:
    return math.floor(number + 1e-9)
