"""What runs a job within Ray: this process, or an actor for each of its ranks."""

import os
import re
from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import Any

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from tunekit.contract import Job
from tunekit.engine import alarm, rendezvous
from tunekit.engine.assignment import Assignment
from tunekit.engine.device import has_broken_device
from tunekit.engine.placement import Placement
from tunekit.engine.shipping.depot import RayDepot
from tunekit.engine.shipping.exchange import run_anywhere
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
class Order:
    job: Job
    assignment: Assignment
    placement: Placement
    depot: RayDepot | None


@dataclass(frozen=True)
class Step:
    events: Report
    reusable: bool
    """Whether the process can take another job."""


class Runner:
    def begin(self, order: Order) -> None:
        """Nothing of the user's runs yet."""
        node, depot = ray.get_runtime_context().get_node_id(), order.depot
        assignment = replace(order.assignment, node=node, threads=order.placement.threads)
        away = depot if depot and depot.node != node else None
        self._reports: Generator[Report, None, None] = run_anywhere(order.job, assignment, away)

    def step(self) -> Step:
        return Step(next(self._reports), not (has_broken_device() or alarm.has_rung))

    def end(self) -> None:
        self._reports.close()


class _Rank(Runner):
    def listen(self, size: int) -> tuple[str, int]:
        self._store = rendezvous.listen(host := ray.util.get_node_ip_address(), size)
        return host, self._store.port

    def seat(self) -> Seat:
        return ray.get_runtime_context().get_node_id(), os.environ.get(_VISIBLE, "")

    def join(self, first: tuple[str, int], rank: int, order: Order, *seats: Seat) -> None:
        os.environ.update(order.assignment.env)
        size, (node, own) = len(seats), seats[rank]
        if order.job.gpus:  # NCCL uses the links between GPUs only if it sees both ends.
            near = [gpu for place, gpu in seats if place == node and gpu != own]
            os.environ[_VISIBLE] = ",".join([own, *near])
        store = rendezvous.connect(*first, size) if rank else self._store
        rendezvous.join(store, rank, size, ray.util.get_node_ip_address(), bool(order.job.gpus))


class Team:
    """Its ranks step together, and stay for the next job. It takes no resources itself."""

    def __init__(self, order: Order) -> None:
        size, group = order.job.workers, ray.util.get_current_placement_group()
        assert group is not None
        actor = ray.remote(num_cpus=order.placement.cpus, num_gpus=order.placement.gpus)(_Rank)
        self._ranks: list[Any] = [
            actor.options(scheduling_strategy=PlacementGroupSchedulingStrategy(group, n)).remote()
            for n in range(size)
        ]
        first = self._ranks[0].listen.remote(size)
        seats = [rank.seat.remote() for rank in self._ranks]
        self._due = [r.join.remote(first, n, order, *seats) for n, r in enumerate(self._ranks)]

    def begin(self, order: Order) -> None:
        for number, rank in enumerate(self._ranks):
            context = replace(order.assignment.context, rank=number, world_size=len(self._ranks))
            own = replace(order, assignment=replace(order.assignment, context=context))
            self._due.append(rank.begin.remote(own))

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
            return Step(steps[0].events, all(step.reusable for step in steps.values()))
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
