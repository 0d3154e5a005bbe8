"""How much of a GPU a job gets, and what it gets after running out of memory."""

import math
from dataclasses import dataclass

from tunekit.contract import Job
from tunekit.engine.placement import fraction

MAX_MICRO_BATCHES = 8

_HEADROOM = 1.25
"""Other configurations need more than those that were measured."""


@dataclass
class Packer:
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


def with_more_room(job: Job) -> tuple[int, float] | None:
    """The micro-batches and GPUs of the next attempt, if there is anything left to try.

    A larger share comes first, since splitting the batch changes what batch norm computes.
    """
    if 0 < job.gpus < 1:
        return job.micro_batches, fraction(1 / max(1, round(1 / job.gpus) // 2))
    if job.micro_batches < MAX_MICRO_BATCHES:
        return 2 * job.micro_batches, job.gpus
    return None
