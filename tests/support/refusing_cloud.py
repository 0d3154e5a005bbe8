"""A cloud for Ray's autoscaler, whose nodes are processes, and which refuses some as EC2 does."""

import json
from pathlib import Path

from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider
from ray.autoscaler.node_launch_exception import NodeLaunchException

from tunekit.engine.ray import compat


class RefusingProvider(FakeMultiNodeProvider):
    """`~/refusals.json` has an error code for each instance type that cannot be had."""

    def create_node_with_resources_and_labels(self, node_config, *arguments):
        refusals = json.loads(Path("~/refusals.json").expanduser().read_text())
        if code := refusals.get(node_config["InstanceType"]):
            raise NodeLaunchException(code, "The cloud's own words.", None)
        with compat.without_api_server(), compat.with_minimal_agent():
            super().create_node_with_resources_and_labels(node_config, *arguments)
