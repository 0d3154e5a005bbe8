"""Each worker of a local Ray imports this first, since it inherits the raylet's blocked signals.

The user's code has to be able to end the processes that it starts.
"""

from tunekit.shielding import unshield

unshield()
