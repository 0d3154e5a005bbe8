"""The nodes that a search can use: those that are there, and those that can be launched."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tunekit.errors import UserError
from tunekit.plurals import counted
from tunekit.spec.sections import ResourceSettings, SearchSettings

ACCELERATOR = "accelerator_type:"
"""How Ray's resource for a type of GPU begins."""


@dataclass(frozen=True)
class Machine:
    cpus: float
    gpus: float = 0
    accelerator: str | None = None
    node: str | None = None
    """Ray's id for it."""
    is_up: bool = True

    @classmethod
    def of(cls, resources: Mapping[str, float], node: str | None = None) -> "Machine":
        """From resources as Ray names them. Without a `node`, it has yet to be launched."""
        kinds = (key.removeprefix(ACCELERATOR) for key in resources if key.startswith(ACCELERATOR))
        cpus, gpus = resources.get("CPU", 0), resources.get("GPU", 0)
        return cls(cpus, gpus, next(kinds, None), node, is_up=node is not None)

    def __str__(self) -> str:
        kind = f" ({self.accelerator})" if self.accelerator else ""
        return f"{counted(self.cpus, 'CPU')} and {counted(self.gpus, 'GPU')}{kind}"


def this_machine() -> list[Machine]:
    """As far as this process may use it."""
    import torch
    from loky import cpu_count

    return [Machine(cpu_count(), torch.cuda.device_count())]


def launchable(config: Mapping[str, Any], workers: Sequence[Machine]) -> list[Machine]:
    """What an autoscaler with this `config` can add to the `workers` that are up."""
    up = Counter((machine.cpus, machine.gpus) for machine in workers)
    most, found = config.get("max_workers", 0), list[Machine]()
    for kind in config.get("available_node_types", {}).values():
        machine, count = Machine.of(kind.get("resources", {})), kind.get("max_workers", most)
        taken = min(count, up[machine.cpus, machine.gpus])
        up[machine.cpus, machine.gpus] -= taken
        found += [machine] * (count - taken) if machine.cpus else []
    return sorted(found, key=lambda machine: -machine.gpus)[: max(0, most - len(workers))]


def count_fixed_workers(config: Mapping[str, Any]) -> int:
    """How many workers the autoscaler keeps up without knowing what they have."""
    kinds = config.get("available_node_types", {}).values()
    return sum(kind.get("min_workers", 0) for kind in kinds if not kind.get("resources"))


def describe_machines(machines: Sequence[Machine]) -> str:
    if len(machines) == 1 and machines[0].is_up:
        return f"there are {machines[0]}"
    kinds = Counter(replace(machine, node=None) for machine in machines)
    return "the cluster " + ", and ".join(
        f"{'has' if machine.is_up else 'can launch'} {counted(count, 'node')} with {machine}"
        for machine, count in kinds.items()
    )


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
            f"a trial asks for {least.share}, but {describe_machines(machines)}; change `resources`"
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
