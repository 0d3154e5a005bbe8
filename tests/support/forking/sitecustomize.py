"""Python runs this at start-up, in each process that starts after `forking.use_servers`."""

import fork_server

fork_server.hand_over()
