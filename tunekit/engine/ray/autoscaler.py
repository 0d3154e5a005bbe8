"""Reads what Ray's autoscaler can launch, waits for its workers, and follows its launches.

When the cloud refuses a node, the autoscaler would ask for the same type for ever, and say why
only in its own log. So a search reports the refusal, and asks for another type.
"""

import logging
import os
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group
from ruamel.yaml import YAML

from tunekit.engine.placement import ACCELERATOR_PREFIX, Machine, count_fixed_workers
from tunekit.engine.ray import cluster, compat
from tunekit.engine.slots import Slots
from tunekit.errors import TunekitError, UserError
from tunekit.plurals import counted

logger = logging.getLogger(__name__)

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_WORKER_SET_UP_SECONDS = 600
_POLL_SECONDS = 2.0
_JOIN_SECONDS = 30.0
"""Ray crashes the process if it is shut down while another thread still waits in `ray.get`."""
_PATIENCE_SECONDS = 300.0
"""How long a run that has had no node yet goes on asking, since capacity comes and goes."""
_QUOTA = re.compile(r"(?i)VcpuLimitExceeded|InstanceLimitExceeded|SpotInstanceCountExceeded|quota")
"""Waiting does not help with a reason that matches this."""


def autoscaling_config() -> dict[str, Any]:
    """Return the autoscaler's limit and types of node, or an empty dict if there is none.

    Ray has no call for this, so a task on the head reads what the autoscaler reads: its file, or
    the RayCluster on Kubernetes. With a file, `log` is the path of its log on the head.
    """
    try:
        return ray.get(_on_the_head(_read_autoscaling_config).remote())
    except RayTaskError as error:
        if not isinstance(error.cause, UserError):
            raise
        raise error.cause from None


def wait_for_fixed_workers(autoscaling: Mapping[str, Any]) -> None:
    """Wait for one's own machines, since `ray up` returns while they are still being set up.

    One that has been up and was lost is not waited for.
    """

    def missing() -> int:
        seen = {node["NodeManagerAddress"] for node in ray.nodes()}
        return count_fixed_workers(autoscaling) + 1 - len(seen)

    if missing() > 0:
        logger.info("Waiting up to 10 minutes for %s to be set up", counted(missing(), "worker"))
        deadline = time.monotonic() + _WORKER_SET_UP_SECONDS
        while missing() > 0 and time.monotonic() < deadline:
            time.sleep(1)
        if missing() > 0:
            logger.warning(
                "Going on without %s. Ray's monitor.out, on the head, says why the set-up failed",
                counted(missing(), "worker"),
            )


@contextmanager
def watching_launches(
    autoscaling: Mapping[str, Any], slots: Slots, abort: Callable[[Exception], None]
) -> Iterator[None]:
    """Follow the autoscaler's log during the block, and call `abort` if no node can be had."""
    if "log" not in autoscaling:  # There is no autoscaler, or it is KubeRay's.
        yield
        return
    # A task for each read would start a process each time, since a head without CPUs keeps none.
    log = _on_the_head(_LogTail).remote(autoscaling["log"])
    ray.get(log.read.remote())  # Earlier failures are not this run's.
    ended = threading.Event()

    def watch() -> None:
        with suppress(RayError), closing(LaunchWatcher(autoscaling, slots)) as watcher:
            while not ended.wait(_POLL_SECONDS):
                with suppress(RayError):  # The head is busy, or the search will notice its loss.
                    text = ray.get(log.read.remote())
                    if error := watcher.update(compat.failed_launches(text)):
                        abort(error)
                        return

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join(_JOIN_SECONDS)


def _on_the_head(target: Callable[..., Any]) -> Any:
    """Return a function as a task, or a class as an actor, that runs on the head."""
    return ray.remote(num_cpus=0, resources={compat.HEAD_RESOURCE: 0.001})(target)


def _read_autoscaling_config() -> dict[str, Any]:
    port = cluster.head_address().rpartition(":")[2]
    for process in psutil.process_iter(["cmdline"]):
        if files := compat.autoscaler_files(process.info["cmdline"] or [], port):
            if not files.config:
                return {}
            return _node_types(YAML(typ="safe").load(files.config)) | {"log": files.log}
    # KubeRay leaves that process out if it runs an autoscaler in a container of its own.
    if name := compat.kuberay_cluster_name():
        try:
            return _node_types(compat.kuberay_config(name, _POD_NAMESPACE.read_text().strip()))
        except OSError as error:
            raise UserError(
                f"the head cannot read the RayCluster {name}, which says what workers can be "
                f"launched: {error}. Let the head pod's service account get rayclusters, and "
                "leave its token mounted"
            ) from None
    return {}


def _node_types(config: Mapping[str, Any]) -> dict[str, Any]:
    types = config.get("available_node_types", {})
    types.get(config.get("head_node_type"), {}).setdefault("max_workers", 0)
    return {"max_workers": config.get("max_workers", 0), "available_node_types": types}


class _LogTail:
    """Follows a log from its present end."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._offset = file.stat().st_size if file.exists() else 0

    def read(self) -> str:
        """Return the whole lines that have been added since the last call."""
        try:
            with self._file.open("rb") as stream:
                is_rotated = stream.seek(0, os.SEEK_END) < self._offset
                start = stream.seek(0 if is_rotated else self._offset)
                added = stream.read()
        except FileNotFoundError:
            return ""
        lines = added[: added.rfind(b"\n") + 1]
        self._offset = start + len(lines)
        return lines.decode(errors="replace")


class LaunchWatcher:
    """Goes through the types of GPU in rounds. A round ends when a node joins or all are refused.

    Only the jobs' own demand begins a round, so no node is asked for once they need none.
    """

    def __init__(self, autoscaling: Mapping[str, Any], slots: Slots) -> None:
        self._slots = slots
        self._accelerators = {
            name: Machine.from_resources(node_type.get("resources", {})).accelerator
            for name, node_type in autoscaling["available_node_types"].items()
        }
        self._nodes: set[str | None] = set()
        self._has_had_room = False
        self._first_failed_at: float | None = None
        self._reasons: dict[str, str] = {}
        """Why each type of node was last refused."""
        self._refused: set[str | None] = set()
        """The types of GPU that were refused in this round."""
        self._asked_for: str | None = None
        self._request: PlacementGroup | None = None

    def update(self, failures: Sequence[compat.FailedLaunch]) -> TunekitError | None:
        """Act on the failures since the last call. Return an error if the run should give up."""
        placement, machines = self._slots.initial, self._slots.machines
        up = [machine for machine in machines if machine.is_up]
        self._has_had_room |= placement.trials_on(up) > 0
        nodes = {machine.node for machine in up}
        if nodes - self._nodes:
            self._end_round()
        self._nodes = nodes
        for failure in failures:
            self._record(failure)
        if not failures or (self._request and self._asked_for not in self._refused):
            return None
        untried = [
            machine.accelerator
            for machine in machines
            if not machine.is_up and placement.workers_on(machine)
            if machine.accelerator and machine.accelerator not in self._refused
        ]
        if untried:
            wanted = min(untried.count(untried[0]), max(failure.nodes for failure in failures))
            self._ask_for(untried[0], wanted + sum(each.accelerator == untried[0] for each in up))
            return None
        self._end_round()
        return self._error() if self._should_give_up() else None

    def close(self) -> None:
        """Withdraw the request for other nodes, if there is one."""
        if self._request:
            remove_placement_group(self._request)
        self._request = None

    def _end_round(self) -> None:
        self.close()
        self._refused.clear()

    def _record(self, failure: compat.FailedLaunch) -> None:
        _, node_type, reason = failure
        if _code_of(reason) != _code_of(self._reasons.get(node_type, "")):
            logger.warning("Nodes of type %s cannot be launched: %s", node_type, reason)
        self._reasons[node_type] = reason
        self._refused.add(self._accelerators.get(node_type))
        self._first_failed_at = self._first_failed_at or time.monotonic()

    def _ask_for(self, accelerator: str, nodes: int) -> None:
        """Make the autoscaler want so many nodes with this GPU, and leave their room to the jobs.

        Unlike `request_resources`, a placement group ends with the driver.
        """
        self.close()
        bundles = [{ACCELERATOR_PREFIX + accelerator: 0.001}] * nodes
        self._request = placement_group(bundles, strategy="STRICT_SPREAD")
        self._asked_for = accelerator

    def _should_give_up(self) -> bool:
        """A run that has had nodes waits for more, since nobody may be there to start it again."""
        if self._has_had_room or compat.has_booting_nodes(cluster.head_address()):
            return False
        assert self._first_failed_at is not None
        is_overdue = time.monotonic() - self._first_failed_at > _PATIENCE_SECONDS
        return is_overdue or all(map(_QUOTA.search, self._reasons.values()))

    def _error(self) -> TunekitError:
        reasons = "".join(f"\n  {name}: {reason}" for name, reason in self._reasons.items())
        return TunekitError(
            f"no node can be launched for a trial with {self._slots.initial.describe_trial()}:"
            f"{reasons}\nRaise the quota, or give the cluster other types of node or another "
            "region. Then the same command goes on"
        )


def _code_of(reason: str) -> str:
    """Return the start of a reason. The rest may name a zone or a request, and so differ."""
    return reason.partition(":")[0]
