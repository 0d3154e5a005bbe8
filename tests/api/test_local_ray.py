"""What jobs find on a Ray that tunekit has started."""

import os

from support import HABITS, own_spec

import tunekit


def test_the_user_s_code_can_end_the_processes_that_it_starts():
    code = "import subprocess; sleeper = subprocess.Popen(['sleep', '60']); sleeper.terminate()\n"
    code += "score = -sleeper.wait(10)"
    spec = own_spec("", {"code": code}, trials=1, epochs=1) | {"task": f"{HABITS}:script"}
    assert tunekit.search(spec).best.value == 15


def test_what_the_driver_starts_later_is_not_taken_for_part_of_ray():
    assert "TUNEKIT_RAY" not in os.environ
