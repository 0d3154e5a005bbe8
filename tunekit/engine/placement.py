"""The machines that a search can use, how many trials run on them at once, and what each gets."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tunekit.errors import UserError
from tunekit.plurals import counted
from tunekit.spec.sections import ResourceSettings, SearchSettings

ACCELERATOR_PREFIX = "accelerator_type:"
"""The start of the name of Ray's resource for a type of GPU."""

_MAX_AUTO_SLOTS = 8
"""The most trials on one machine's CPUs. More would leave the sampler little to learn from."""
_RESOLUTION = 10_000
"""Ray counts each resource in so many parts."""
_MAX_NODES_OF_A_TYPE = 1000
"""Kubernetes gives a group without a limit two billion."""


class DoesNotFit(UserError):
    """No machine has the resources that a trial asks for."""


@dataclass(frozen=True)
class Machine:
    """A node that is up, or one that the autoscaler can launch."""

    cpus: float
    gpus: float = 0
    accelerator: str | None = None
    """The type of its GPUs, such as "T4"."""
    node: str | None = None
    """Ray's id for it."""
    is_up: bool = True
    max_launches: int | None = None
    """For one that is not up: how many nodes the autoscaler may still add, of all types."""

    @classmethod
    def from_resources(cls, resources: Mapping[str, float], node: str | None = None) -> "Machine":
        """Read resources as Ray names them. Without a `node`, the machine is not up yet."""
        accelerators = (
            name.removeprefix(ACCELERATOR_PREFIX)
            for name in resources
            if name.startswith(ACCELERATOR_PREFIX)
        )
        cpus, gpus = resources.get("CPU", 0), resources.get("GPU", 0)
        return cls(cpus, gpus, next(accelerators, None), node, is_up=node is not None)

    def __str__(self) -> str:
        kind = f" ({self.accelerator})" if self.accelerator else ""
        return f"{counted(self.cpus, 'CPU')} and {counted(self.gpus, 'GPU')}{kind}"


def this_machine() -> list[Machine]:
    """Return this machine as a cluster of one, with the CPUs and GPUs that this process may use."""
    import torch
    from loky import cpu_count

    return [Machine(cpu_count(), torch.cuda.device_count())]


def launchable_machines(
    autoscaling: Mapping[str, Any], workers: Sequence[Machine]
) -> list[Machine]:
    """Return the machines that an autoscaler can add to the `workers` that are up.

    Its types share one limit, so there may be more of them than it can add together.
    """
    max_workers = autoscaling.get("max_workers", 0)
    room = max(0, max_workers - len(workers))
    unmatched = list(workers)
    machines: list[Machine] = []
    node_types = autoscaling.get("available_node_types", {}).values()
    for node_type in sorted(node_types, key=lambda each: -each.get("priority", 0)):
        machine = Machine.from_resources(node_type.get("resources", {}))
        limit = min(node_type.get("max_workers", max_workers), _MAX_NODES_OF_A_TYPE)
        running = [worker for worker in unmatched if _is_of_type(worker, machine)][:limit]
        for worker in running:
            unmatched.remove(worker)
        if machine.cpus:
            machines += [replace(machine, max_launches=room)] * min(room, limit - len(running))
    return sorted(machines, key=lambda machine: -machine.gpus)


def _is_of_type(worker: Machine, declared: Machine) -> bool:
    """Whether `worker` has what a type of node declares, which may leave the accelerator out."""
    has_the_size = (worker.cpus, worker.gpus) == (declared.cpus, declared.gpus)
    return has_the_size and declared.accelerator in (None, worker.accelerator)


def within_launch_limit(machines: Sequence[Machine]) -> list[Machine]:
    """Return those that are up, and the first of the others, as many as can be added together."""
    launchable = [machine for machine in machines if not machine.is_up]
    limit = launchable[0].max_launches if launchable else None
    return [machine for machine in machines if machine.is_up] + launchable[:limit]


def count_fixed_workers(autoscaling: Mapping[str, Any]) -> int:
    """Return how many workers the autoscaler keeps up without knowing what they have."""
    node_types = autoscaling.get("available_node_types", {}).values()
    return sum(each.get("min_workers", 0) for each in node_types if not each.get("resources"))


def describe_machines(machines: Sequence[Machine]) -> str:
    """Return a clause for a message, such as "there are 2 CPUs and 0 GPUs"."""
    if len(machines) == 1 and machines[0].is_up:
        return f"there are {machines[0]}"
    kinds = Counter(replace(machine, node=None) for machine in machines)
    clauses = ", and ".join(
        f"{'has' if machine.is_up else 'can launch'} {counted(count, 'node')} with {machine}"
        for machine, count in kinds.items()
    )
    most = len(within_launch_limit(machines))
    limit = f", up to {counted(most, 'node')} in all" if most < len(machines) else ""
    return f"the cluster {clauses}{limit}"


@dataclass(frozen=True)
class Placement:
    """How many trials run at once, and the resources of each."""

    slots: int
    """The trials that run at once."""
    cpus: float
    """The CPUs of each of a trial's workers."""
    gpus: float
    """The GPUs of each of a trial's workers."""
    workers: int = 1
    accelerator: str | None = None

    @property
    def threads(self) -> int:
        """The threads that each worker computes with."""
        return max(1, int(self.cpus))

    def workers_on(self, machine: Machine) -> int:
        """Return how many workers fit on `machine`."""
        if self.accelerator not in (None, machine.accelerator):
            return 0
        by_cpus = _floor(machine.cpus / self.cpus)
        if not self.gpus:
            return by_cpus
        if self.gpus < 1:  # A fraction cannot span two GPUs.
            return min(by_cpus, _floor(machine.gpus * _floor(1 / self.gpus)))
        return min(by_cpus, _floor(machine.gpus / self.gpus))

    def usable(self, machines: Sequence[Machine]) -> list[Machine]:
        """Return the machines that a worker fits on, as many as can be up together."""
        return within_launch_limit([machine for machine in machines if self.workers_on(machine)])

    def trials_on(self, machines: Sequence[Machine]) -> int:
        """Return how many trials fit on `machines`. A trial's workers may be on several."""
        return sum(map(self.workers_on, self.usable(machines))) // self.workers

    def describe_trial(self) -> str:
        """Return the resources of one trial in words, such as "4 CPUs and 1 GPU"."""
        kind = f" ({self.accelerator})" if self.accelerator else ""
        gpus = f" and {counted(self.gpus, 'GPU')}{kind}" if self.gpus else ""
        workers = f"{self.workers} workers of " if self.workers > 1 else ""
        return f"{workers}{counted(self.cpus, 'CPU')}{gpus}"

    def __str__(self) -> str:
        each = " each" if self.slots > 1 else ""
        return f"{counted(self.slots, 'trial')} at a time, with {self.describe_trial()}{each}"


def place(
    machines: Sequence[Machine], asked: ResourceSettings, search: SearchSettings
) -> Placement:
    """Share the machines among as many trials as fit. Raises `DoesNotFit` if none does.

    With `gpus: auto`, a trial takes a whole GPU if there is one.
    """
    if asked.gpus != "auto":
        gpus = asked.gpus
    else:
        gpus = 1.0 if asked.accelerator or any(machine.gpus for machine in machines) else 0.0
    smallest = Placement(0, 1 / _RESOLUTION, gpus, asked.workers, asked.accelerator)
    cpus = _least_cpus(smallest.usable(machines), smallest) if asked.cpus == "auto" else asked.cpus
    smallest = replace(smallest, cpus=cpus)
    usable = smallest.usable(machines)
    fitting = smallest.trials_on(usable)
    if not fitting:
        raise DoesNotFit(
            f"a trial asks for {smallest.describe_trial()}, but {describe_machines(machines)}; "
            "change `resources`"
        )
    limits = [fitting, search.trials or math.inf]
    if search.concurrency != "auto":
        limits.append(search.concurrency)
    elif not gpus and asked.cpus == "auto":
        limits.append(_MAX_AUTO_SLOTS * len(usable))
    placement = replace(smallest, slots=int(min(limits)))
    return _with_most_cpus(placement, usable) if asked.cpus == "auto" else placement


def round_down_share(share: float) -> float:
    """Round a share down to what Ray can count, so that three thirds fit into one."""
    return _floor(share * _RESOLUTION) / _RESOLUTION


def _least_cpus(machines: Sequence[Machine], placement: Placement) -> float:
    """Return one CPU, or less if a GPU would otherwise stand idle for lack of them."""
    if not placement.gpus:
        return 1.0
    shares = [machine.cpus / placement.workers_on(machine) for machine in machines]
    return round_down_share(min([1, *shares]))


def _with_most_cpus(placement: Placement, machines: Sequence[Machine]) -> Placement:
    """Give each worker as many whole CPUs as leave room for all, and fit on any of the machines."""
    for cpus in range(int(min(machine.cpus for machine in machines)), 1, -1):
        wider = replace(placement, cpus=cpus)
        if wider.trials_on(machines) >= placement.slots:
            return wider
    return placement


def _floor(number: float) -> int:
    """Round down, but not a number that is short of a whole one by a rounding error."""
    return math.floor(number + 1e-9)
