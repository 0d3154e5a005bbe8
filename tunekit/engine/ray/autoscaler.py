"""The nodes of a running Ray, and those that its autoscaler would add."""

import logging
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psutil
import ray
from ruamel.yaml import YAML

from tunekit.engine.placement import Machine, count_fixed_workers, launchable
from tunekit.plurals import counted

logger = logging.getLogger(__name__)

_HEAD = "node:__internal_head__"
_SET_UP_SECONDS = 600


def survey(autoscaling: Mapping[str, Any]) -> list[Machine]:
    nodes = [node for node in ray.nodes() if node["Alive"]]
    machines = [Machine.of(node["Resources"], node["NodeID"]) for node in nodes]
    workers = [m for m, node in zip(machines, nodes, strict=True) if _HEAD not in node["Resources"]]
    return machines + launchable(autoscaling, workers)


def await_fixed_workers(autoscaling: Mapping[str, Any]) -> None:
    """`ray up` returns while one's own machines are being set up, and says nothing of them."""

    def missing() -> int:
        return count_fixed_workers(autoscaling) + 1 - sum(node["Alive"] for node in ray.nodes())

    if missing() > 0:
        logger.info("Waiting up to 10 minutes for %s to be set up", counted(missing(), "worker"))
        deadline = time.monotonic() + _SET_UP_SECONDS
        while missing() > 0 and time.monotonic() < deadline:
            time.sleep(1)


def autoscaling_config() -> dict[str, Any]:
    """Empty without an autoscaler. Ray has no call for it, so the head's own file is read."""
    read = ray.remote(num_cpus=0, resources={_HEAD: 0.001})(_config_on_the_head)
    return ray.get(read.remote())


def _config_on_the_head() -> dict[str, Any]:
    port = ray.get_runtime_context().gcs_address.rpartition(":")[2]
    for process in psutil.process_iter(["cmdline"]):
        options = dict(word.partition("=")[::2] for word in process.info["cmdline"] or [])
        file = options.get("--autoscaling-config")
        if file and options.get("--gcs-address", "").endswith(f":{port}"):
            config = YAML(typ="safe").load(Path(file).expanduser())
            kinds = config.get("available_node_types", {})
            kinds.get(config.get("head_node_type"), {}).setdefault("max_workers", 0)
            return {"max_workers": config.get("max_workers", 0), "available_node_types": kinds}
    return {}
