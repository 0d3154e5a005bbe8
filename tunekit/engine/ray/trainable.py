"""The actors that run a job: the one Tune `Trainable`, and one for each rank if it has several."""

import os
import re
import uuid
from collections.abc import Generator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import ray
from ray import tune
from ray.exceptions import RayError
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from tunekit.contract import Job
from tunekit.engine import rendezvous
from tunekit.engine.host_client import HostClient
from tunekit.engine.job_config import JobConfig
from tunekit.engine.placement import ACCELERATOR_PREFIX, Placement
from tunekit.engine.ray.compat import WithoutLogFolder, drain_this_node
from tunekit.engine.shared_files import SharedWrite
from tunekit.engine.spot import SPOT_NOTICE, NodeLeaving, watch_for_notice
from tunekit.engine.sync.exchange import run_anywhere
from tunekit.engine.sync.file_sets import FileClient
from tunekit.engine.worker import Report
from tunekit.ledger.events import EpochFinished, JobEnded
from tunekit.shielding import unshield

_ACCELERATOR_SHARE = 0.001
"""Ray gives a node one of its accelerator's resource, which all its jobs have to share."""
_GRACE_SECONDS = 5.0
"""After a rank has failed, the others have this long to say whether they are the cause."""
_CAUSED_BY_A_PEER = re.compile(r"Dist\w+Error|NCCL|/gloo/")
_VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"

_Location = tuple[str, str]
"""A rank's node and GPU."""


class RankLost(Exception):
    """All ranks that failed did so because they could not reach another."""


@dataclass(frozen=True)
class JobRequest:
    """All that an actor needs to run a job. It is the one entry of a Tune trial's config."""

    job: Job
    config: JobConfig
    placement: Placement
    file_client: FileClient | None
    """The way to the driver's disk. It is None on a Ray that has one node for good."""


@dataclass(frozen=True)
class StepResult:
    """One report of a job."""

    events: Report
    is_reusable: bool
    """Whether the actor can take another job."""


class JobTrainable(WithoutLogFolder, tune.Trainable):
    """Runs a job an epoch at a time, and then takes the next that needs the same resources.

    Nothing of the user's runs before the first step, where an error can be told apart from Ray's.
    """

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        request: JobRequest = config["request"]
        bundle = {"CPU": request.placement.cpus, "GPU": request.placement.gpus}
        if accelerator := request.placement.accelerator:
            bundle[ACCELERATOR_PREFIX + accelerator] = _ACCELERATOR_SHARE
        workers = request.job.workers
        return tune.PlacementGroupFactory([bundle] if workers == 1 else [{}, *[bundle] * workers])

    def setup(self, config: dict[str, Any]) -> None:
        request: JobRequest = config["request"]
        self._runner = _Runner() if request.job.workers == 1 else _RankGroup(request)
        self._runner.begin(request)
        self._is_saved = True
        """Whether the job could go on elsewhere without repeating an epoch."""

    def train_on(self, job: Job) -> dict[str, Any]:
        """Begin another job with the same placement, and return its first result."""
        self.reset_config({"request": replace(self.config["request"], job=job)})
        return self.train()

    def step(self) -> dict[str, Any]:
        result = self._runner.step(self._is_saved)
        last = result.events[-1]
        self._is_saved = isinstance(last, EpochFinished) and last.is_resumable
        return {"step": result}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._runner.end()
        self._runner.begin(new_config["request"])
        self._is_saved = True
        return True

    def cleanup(self) -> None:
        self._runner.end()

    def get_auto_filled_metrics(self, *_: Any, **__: Any) -> dict[str, Any]:
        """Add nothing to a result. Tune would send the whole request back with each."""
        return {}


class _Runner:
    """Runs one job after another in a host process."""

    def __init__(self) -> None:
        # The workers of a local Ray inherit the raylet's blocked signals, but the user's code has
        # to be able to end the processes that it starts.
        unshield()
        self._host: HostClient | None = None
        self._reports: Generator[Report, None, None]
        self._notice_file = watch_for_notice(ray.get_runtime_context().get_node_id())

    def begin(self, request: JobRequest) -> None:
        """Take a job. Nothing of the user's runs until the first `step`."""
        node = ray.get_runtime_context().get_node_id()
        threads = request.placement.threads
        config = replace(request.config, node=node, notice_file=self._notice_file, threads=threads)
        client = request.file_client
        if client and client.node == node:
            client = None
        self._host = self._host or HostClient()
        self._reports = run_anywhere(self._host, request.job, config, client)

    def step(self, is_saved: bool) -> StepResult:
        """Return the next report. After a spot notice, a job that `is_saved` raises instead.

        Tune ends an actor that has raised, and Ray starts no other on a drained node.
        """
        if is_saved and self._notice_file and self._notice_file.exists():
            with suppress(RayError):  # That is no trial's fault, and the node goes in any case.
                drain_this_node(SPOT_NOTICE)
            raise NodeLeaving(SPOT_NOTICE)
        return StepResult(next(self._reports), is_reusable=True)

    def end(self) -> None:
        self._reports.close()


class _RankRunner(_Runner):
    """The actor of one rank."""

    def start_store(self, world_size: int) -> tuple[str, int]:
        """Start the store at which the ranks meet, and return its host and port."""
        host = ray.util.get_node_ip_address()
        self._store = rendezvous.listen(host, world_size)
        return host, self._store.port

    def location(self) -> _Location:
        return ray.get_runtime_context().get_node_id(), os.environ.get(_VISIBLE_GPUS, "")

    def join_group(
        self, store_address: tuple[str, int], rank: int, has_gpu: bool, *locations: _Location
    ) -> None:
        self._store_address = store_address
        own_node, own_gpu = locations[rank]
        if has_gpu:  # NCCL uses the links between GPUs only if it sees both ends.
            others = [gpu for node, gpu in locations if node == own_node and gpu != own_gpu]
            os.environ[_VISIBLE_GPUS] = ",".join([own_gpu, *others])

    def begin_as(self, rank: int, request: JobRequest, prefix: str) -> None:
        context = replace(request.config.context, rank=rank, world_size=request.job.workers)
        meeting_point = rendezvous.Rendezvous(
            *self._store_address, prefix, ray.util.get_node_ip_address()
        )
        config = replace(request.config, context=context, rendezvous=meeting_point)
        self.begin(replace(request, config=config))


class _RankGroup:
    """Steps the ranks of a job together, and keeps them for the next. It takes no resources."""

    def __init__(self, request: JobRequest) -> None:
        unshield()
        size, placement = request.job.workers, request.placement
        group = ray.util.get_current_placement_group()
        assert group is not None
        actor = ray.remote(num_cpus=placement.cpus, num_gpus=placement.gpus)(_RankRunner)
        self._ranks: list[Any] = [
            actor.options(scheduling_strategy=PlacementGroupSchedulingStrategy(group, n)).remote()
            for n in range(size)
        ]
        store_address = self._ranks[0].start_store.remote(size)
        locations = [rank.location.remote() for rank in self._ranks]
        self._pending_calls = [
            rank.join_group.remote(store_address, number, bool(request.job.gpus), *locations)
            for number, rank in enumerate(self._ranks)
        ]

    def begin(self, request: JobRequest) -> None:
        prefix = uuid.uuid4().hex
        for number, rank in enumerate(self._ranks):
            self._pending_calls.append(rank.begin_as.remote(number, request, prefix))

    def step(self, is_saved: bool) -> StepResult:
        """Return rank 0's report, or the failure of the rank that caused those of the others.

        If a rank has died, this raises at once, since the others may be waiting for it.
        """
        while self._pending_calls:
            done, self._pending_calls = ray.wait(self._pending_calls)
            ray.get(done)
        reports, failures = self._step_ranks(is_saved)
        if not failures:
            first = reports.pop(0)
            others = (event for report in reports.values() for event in report)
            shared_writes = [event for event in others if isinstance(event, SharedWrite)]
            return StepResult([*shared_writes, *first], is_reusable=True)
        for rank in self._ranks:  # A collective that was left halfway spoils the process group.
            ray.kill(rank)
        causes = [each for each in failures if not _CAUSED_BY_A_PEER.search(each.error or "")]
        if not causes:
            raise RankLost(f"its ranks lost one another: {failures[0].error}")
        cause = next((each for each in causes if each.error), causes[0])
        return StepResult([cause], is_reusable=False)

    def end(self) -> None:
        self._pending_calls += [rank.end.remote() for rank in self._ranks]

    def _step_ranks(self, is_saved: bool) -> tuple[dict[int, Report], list[JobEnded]]:
        """Return the report of each rank that answered, and the failures among those."""
        waiting = {rank.step.remote(is_saved): number for number, rank in enumerate(self._ranks)}
        reports: dict[int, Report] = {}
        failures: list[JobEnded] = []
        while waiting:
            done, _ = ray.wait(list(waiting), timeout=_GRACE_SECONDS if failures else None)
            if not done:
                break
            number = waiting.pop(done[0])
            reports[number] = ray.get(done[0]).events
            failures += [
                replace(event, error=event.error and f"{event.error} (rank {number})")
                for event in reports[number]
                # A rank whose time is up leaves the others waiting too.
                if isinstance(event, JobEnded) and event.state in ("failed", "pruned")
            ]
        return reports, failures
