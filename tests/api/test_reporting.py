import re

import pytest
from support import own_spec

import tunekit


@pytest.fixture
def blank_charts():
    """These reports have their charts."""


def test_a_search_ends_with_a_report_and_a_spec_that_runs_as_it_is():
    space = {"fault": "raise", "above": 0.85}
    result = tunekit.search(own_spec("Impatient", space, trials=9, sampler="random", seed=1))
    text = result.report.read_text()
    assert re.findall("<h2.*?>(.*)</h2>", text) == [
        "Progress and learning curves",
        "Parameter importance",
        "Each parameter against the score",
        "Timeline of slots",
        "Failures",
        "The winner's pictures",
        "The narrowed space",
    ]
    assert "it broke &lt;here&gt;" in text

    following = tunekit.search(result.folder / "narrowed.yaml", ["search.trials=2"])
    assert following.name == "test-narrowed" and following.baseline.params == result.best.params
