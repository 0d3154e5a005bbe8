import pytest

from tunekit.engine.placement import Placement, place
from tunekit.errors import UserError
from tunekit.spec.sections import ResourceSettings, SearchSettings


@pytest.mark.parametrize(
    ("machine", "resources", "search", "expected"),
    [
        ((2, 0), {}, {}, (2, 1, 0)),
        ((2, 0), {}, {"concurrency": 1}, (1, 2, 0)),
        ((2, 0), {}, {"concurrency": 9}, (2, 1, 0)),
        ((16, 0), {}, {"trials": 3}, (3, 5, 0)),
        ((64, 0), {}, {}, (8, 8, 0)),
        ((2, 0), {"cpus": 0.5}, {}, (4, 0.5, 0)),
        ((16, 2), {}, {}, (2, 8, 1)),
        ((16, 2), {"gpus": 0.4}, {}, (4, 4, 0.4)),
        ((4, 1), {"gpus": 0}, {}, (4, 1, 0)),
    ],
)
def test_trials_share_the_machine(machine, resources, search, expected):
    found = place(*machine, ResourceSettings(**resources), SearchSettings(**search))
    assert found == Placement(*expected)


@pytest.mark.parametrize("resources", [{"gpus": 1}, {"cpus": 3}])
def test_what_the_machine_lacks_is_refused(resources):
    with pytest.raises(UserError, match="there are 2 CPUs and 0 GPUs"):
        place(2, 0, ResourceSettings(**resources), SearchSettings())
