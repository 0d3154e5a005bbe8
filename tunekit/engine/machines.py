"""The nodes that a search can use: those that are there, and those that can be launched."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tunekit.plurals import counted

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


def undescribed(config: Mapping[str, Any]) -> int:
    """How many workers the autoscaler keeps up without knowing what they have."""
    kinds = config.get("available_node_types", {}).values()
    return sum(kind.get("min_workers", 0) for kind in kinds if not kind.get("resources"))


def described(machines: Sequence[Machine]) -> str:
    if len(machines) == 1 and machines[0].is_up:
        return f"there are {machines[0]}"
    kinds = Counter(replace(machine, node=None) for machine in machines)
    return "the cluster " + ", and ".join(
        f"{'has' if machine.is_up else 'can launch'} {counted(count, 'node')} with {machine}"
        for machine, count in kinds.items()
    )
