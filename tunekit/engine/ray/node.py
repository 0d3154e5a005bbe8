"""The `ray` command, for nodes that serve one search: `python -m tunekit.engine.ray.node start`.

Such a head has no dashboard, job server or autoscaler, and calls no cloud's metadata address.
"""

import os

from ray.scripts.scripts import main

from tunekit.engine.ray import compat

if __name__ == "__main__":
    compat.check_ray()
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    with compat.without_api_server(), compat.with_minimal_agent():
        main()
