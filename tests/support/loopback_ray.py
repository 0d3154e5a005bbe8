#!/usr/bin/env python
"""The `ray` command, for a worker that stays on loopback.

Ray either keeps to loopback and refuses to start workers, or swaps 127.0.0.1 for the machine's
outer address, where the head does not listen. This lifts the refusal alone.
"""

from ray._private import ray_constants, services
from ray.scripts.scripts import main

if __name__ == "__main__":
    ray_constants.ENABLE_RAY_CLUSTER = True
    services.get_node_ip_address = lambda address=None: "127.0.0.1"
    main()
