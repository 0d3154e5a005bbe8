"""How many trials run at once, and what each one gets."""

import logging
import math
from dataclasses import dataclass

from tunekit.errors import UserError
from tunekit.spec.sections import ResourceSettings, SearchSettings

logger = logging.getLogger(__name__)

MAX_AUTO_SLOTS = 8
"""On CPUs. More trials at once would leave the sampler little to learn from."""


@dataclass(frozen=True)
class Placement:
    slots: int
    cpus: float
    gpus: float

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))

    def __str__(self) -> str:
        share = _count(self.cpus, "CPU") + (f" and {_count(self.gpus, 'GPU')}" if self.gpus else "")
        return f"{_count(self.slots, 'trial')} at a time, with {share}{' each' * (self.slots > 1)}"


def place(cpus: float, gpus: float, asked: ResourceSettings, search: SearchSettings) -> Placement:
    """Share `cpus` and `gpus` among as many trials as fit."""
    trial_gpus = min(1, gpus) if asked.gpus == "auto" else asked.gpus
    trial_cpus = min(1, cpus) if asked.cpus == "auto" else asked.cpus
    if not trial_cpus or trial_cpus > cpus or trial_gpus > gpus:
        raise UserError(
            f"a trial asks for {_count(trial_cpus or 1, 'CPU')} and {_count(trial_gpus, 'GPU')}, "
            f"but there are {_count(cpus, 'CPU')} and {_count(gpus, 'GPU')}; lower `resources`"
        )
    if trial_gpus > 1 and trial_gpus % 1:
        raise UserError("resources.gpus should be a fraction of one GPU, or a whole number")
    limits = [cpus / trial_cpus, search.trials or math.inf]
    if trial_gpus:
        limits.append(gpus * math.floor(1 / trial_gpus) if trial_gpus < 1 else gpus / trial_gpus)
    if search.concurrency != "auto":
        limits.append(search.concurrency)
    elif not trial_gpus and asked.cpus == "auto":
        limits.append(MAX_AUTO_SLOTS)
    slots = int(min(limits))
    if search.concurrency != "auto" and slots < min(search.concurrency, search.trials or math.inf):
        logger.warning("search.concurrency is more than fits; lower `resources` to fit more trials")
    if asked.cpus == "auto":
        trial_cpus = max(trial_cpus, cpus // slots)
    return Placement(slots, trial_cpus, trial_gpus)


def _count(number: float, noun: str) -> str:
    return f"{number:g} {noun}{'s' * (number != 1)}"
