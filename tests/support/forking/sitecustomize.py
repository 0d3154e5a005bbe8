"""Python runs this at start-up, in each process that has the variables of `forking.serving`."""

import fork_server

fork_server.hand_over()
