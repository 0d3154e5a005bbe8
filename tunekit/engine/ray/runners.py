"""What asks for a job's process within Ray: this actor, or one for each of the job's ranks."""

import os
import re
import uuid
from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import Any

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from tunekit.contract import Job
from tunekit.engine import rendezvous
from tunekit.engine.host_client import HostClient
from tunekit.engine.job_config import JobConfig
from tunekit.engine.placement import Placement
from tunekit.engine.ray.file_server import RayFileClient
from tunekit.engine.shared_files import SharedWrite
from tunekit.engine.sync.exchange import run_anywhere
from tunekit.engine.worker import Report
from tunekit.ledger.events import JobEnded

_GRACE_SECONDS = 5.0
"""After a rank has failed, for the others to say whether they are the cause."""
_CAUSED_BY_A_PEER = re.compile(r"Dist\w+Error|NCCL|/gloo/")
_VISIBLE = "CUDA_VISIBLE_DEVICES"

Seat = tuple[str, str]
"""A rank's node and GPU."""


class RankLost(Exception):
    pass


@dataclass(frozen=True)
class JobRequest:
    job: Job
    assignment: JobConfig
    placement: Placement
    depot: RayFileClient | None


@dataclass(frozen=True)
class Step:
    events: Report
    reusable: bool
    """Whether the actor can take another job."""


class Runner:
    def __init__(self) -> None:
        self._child: HostClient | None = None

    def begin(self, order: JobRequest) -> None:
        """Nothing of the user's runs yet."""
        node, depot = ray.get_runtime_context().get_node_id(), order.depot
        assignment = replace(order.assignment, node=node, threads=order.placement.threads)
        away = depot if depot and depot.node != node else None
        self._child = self._child or HostClient()
        self._reports: Generator[Report, None, None]
        self._reports = run_anywhere(self._child, order.job, assignment, away)

    def step(self) -> Step:
        return Step(next(self._reports), reusable=True)

    def end(self) -> None:
        self._reports.close()


class _Rank(Runner):
    def listen(self, size: int) -> tuple[str, int]:
        self._store = rendezvous.listen(host := ray.util.get_node_ip_address(), size)
        return host, self._store.port

    def seat(self) -> Seat:
        return ray.get_runtime_context().get_node_id(), os.environ.get(_VISIBLE, "")

    def meet(self, first: tuple[str, int], rank: int, has_gpu: bool, *seats: Seat) -> None:
        self._first, (node, own) = first, seats[rank]
        if has_gpu:  # NCCL uses the links between GPUs only if it sees both ends.
            near = [gpu for place, gpu in seats if place == node and gpu != own]
            os.environ[_VISIBLE] = ",".join([own, *near])

    def begin_as(self, rank: int, order: JobRequest, name: str) -> None:
        context = replace(order.assignment.context, rank=rank, world_size=order.job.workers)
        meeting = rendezvous.Rendezvous(*self._first, name, ray.util.get_node_ip_address())
        assignment = replace(order.assignment, context=context, meeting=meeting)
        self.begin(replace(order, assignment=assignment))


class Team:
    """Its ranks step together, and stay for the next job. It takes no resources itself."""

    def __init__(self, order: JobRequest) -> None:
        size, group = order.job.workers, ray.util.get_current_placement_group()
        assert group is not None
        actor = ray.remote(num_cpus=order.placement.cpus, num_gpus=order.placement.gpus)(_Rank)
        self._ranks: list[Any] = [
            actor.options(scheduling_strategy=PlacementGroupSchedulingStrategy(group, n)).remote()
            for n in range(size)
        ]
        first = self._ranks[0].listen.remote(size)
        seats = [rank.seat.remote() for rank in self._ranks]
        has_gpu = bool(order.job.gpus)
        self._due = [r.meet.remote(first, n, has_gpu, *seats) for n, r in enumerate(self._ranks)]

    def begin(self, order: JobRequest) -> None:
        name = uuid.uuid4().hex
        self._due += [rank.begin_as.remote(n, order, name) for n, rank in enumerate(self._ranks)]

    def step(self) -> Step:
        """Raises if a rank has died, while the others may be waiting for it."""
        while self._due:
            done, self._due = ray.wait(self._due)
            ray.get(done)
        waiting = {rank.step.remote(): number for number, rank in enumerate(self._ranks)}
        steps, failures = dict[int, Step](), list[JobEnded]()
        while waiting:
            done, _ = ray.wait(list(waiting), timeout=_GRACE_SECONDS if failures else None)
            if not done:
                break
            number = waiting.pop(done[0])
            steps[number] = step = ray.get(done[0])
            failures += [
                replace(event, error=event.error and f"{event.error} (rank {number})")
                for event in step.events
                # A rank whose time is up leaves the others waiting too.
                if isinstance(event, JobEnded) and event.state in ("failed", "pruned")
            ]
        if not failures:
            others = (event for number in steps if number for event in steps[number].events)
            shared = [event for event in others if isinstance(event, SharedWrite)]
            return Step([*shared, *steps[0].events], reusable=True)
        self._disband()
        if causes := [f for f in failures if not _CAUSED_BY_A_PEER.search(f.error or "")]:
            return Step([min(causes, key=lambda cause: not cause.error)], reusable=False)
        raise RankLost(f"its ranks lost one another: {failures[0].error}")

    def end(self) -> None:
        self._due += [rank.end.remote() for rank in self._ranks]

    def _disband(self) -> None:
        """A collective that was left halfway spoils the process group."""
        for rank in self._ranks:
            ray.kill(rank)
