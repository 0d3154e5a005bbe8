import os
import signal
from collections import Counter

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from tunekit.errors import UserError

_SECONDS = 30
_EFFORT = int(os.environ.get("TUNEKIT_TEST_EFFORT", 1))


class Hang(BaseException):
    """No handler of a decoder's errors catches it."""


def _give_up(*_):
    signal.alarm(1)  # Again, if what cleans up waits too.
    raise Hang


@pytest.fixture
def holds():
    """Checks that each of `count` attempts ends in a result or a `UserError`.

    An attempt gets one of `inputs`, or else a seeded `Random`. `TUNEKIT_TEST_EFFORT` multiplies
    the count.
    """

    def check(attempt, count, inputs=None):
        outcomes = Counter()

        @settings(
            max_examples=count * _EFFORT,
            derandomize=True,
            deadline=None,
            phases=[Phase.generate] if inputs is None else [Phase.generate, Phase.shrink],
            suppress_health_check=[HealthCheck.too_slow],
        )
        @given(st.randoms(use_true_random=True) if inputs is None else inputs)
        def run(drawn):
            signal.alarm(_SECONDS)
            try:
                attempt(drawn)
                outcomes["read"] += 1
            except UserError as error:
                assert error.exit_status == 2 and str(error)
            except Hang as error:
                raise TimeoutError(f"no answer in {_SECONDS} s") from error
            finally:
                signal.alarm(0)

        run()
        assert outcomes["read"], "the damage is too heavy to reach past the first check"

    before = signal.signal(signal.SIGALRM, _give_up)
    yield check
    signal.signal(signal.SIGALRM, before)
