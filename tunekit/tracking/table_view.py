"""The saved view on which the MLflow UI opens: one search's trials, best first, with charts.

It is what the UI's own "Share" button stores, which is JSON in a tag of the experiment.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from tunekit.ledger.state import SearchState
from tunekit.spec.space import Branch, Dimension, Group, Range, searched
from tunekit.tracking.client import valid_key

VIEW_TAG = "mlflow.sharedViewState."
_MAX_COLUMNS, _MAX_AXES, _MAX_SCATTERS = 12, 6, 4
_SECTION = "tunekit"


def table_view(state: SearchState, filter_string: str) -> str:
    """Return the view of the runs that match `filter_string`."""
    goal = state.goal
    score = valid_key(f"best_{goal.metric}")
    parameters = dict(_as_logged(state.space()))
    others = [each.metric for each in goal.others] + [each.metric for each in goal.constraints]
    metrics = [f"confirmed_{goal.metric}", f"test_{goal.metric}", *others]
    columns = [
        *(f"metrics.`{score}`", "tags.`tunekit.state`"),
        *(f"params.`{name}`" for name in list(parameters)[:_MAX_COLUMNS]),
        *(f"metrics.`{valid_key(name)}`" for name in dict.fromkeys(metrics)),
        "tags.`tunekit.epochs`",
        "attributes.`Models`",
    ]
    shared = {"metricSectionId": _SECTION, "isGenerated": False, "deleted": False}
    charts = _charts(valid_key(goal.metric), score, parameters)
    view = {
        "searchFilter": filter_string,
        "orderByKey": f"metrics.`{score}`",
        "orderByAsc": goal.mode == "min",
        "selectedColumns": columns,
        "columnOrder": ["attributes.`Run Name`", *columns],
        "compareRunSections": [{"uuid": _SECTION, "name": "Search", "display": True, "columns": 1}],
        "compareRunCharts": [{"uuid": str(n), **shared, **each} for n, each in enumerate(charts)],
        "isAccordionReordered": True,
        "runsHiddenMode": "SHOW_ALL",
    }
    return json.dumps(view)


def _as_logged(space: Group, prefix: str = "") -> Iterator[tuple[str, Dimension]]:
    """Yield the searched parameters under their keys in a run, which name no branch."""
    varied = searched(space)
    for key, node in space.members.items():
        if isinstance(node, Group):
            yield from _as_logged(node, f"{prefix}{key}.")
        elif key in varied:
            yield valid_key(prefix + key), varied[key]
        for group in node.groups.values() if isinstance(node, Branch) else ():
            yield from _as_logged(group, f"{prefix}{key}.")


def _charts(
    metric: str, score: str, parameters: Mapping[str, Dimension]
) -> Iterator[dict[str, Any]]:
    curves = {"metricKey": metric, "xAxisKey": "step", "runsCountToCompare": 20}
    yield {"type": "LINE", **curves, "lineSmoothness": 0}  # Smoothing would distort the scores.
    if axes := [name for name in parameters if "." not in name][:_MAX_AXES]:  # It skips gaps.
        yield {"type": "PARALLEL", "selectedParams": axes, "selectedMetrics": [score]}
    ranges = [name for name, each in parameters.items() if isinstance(each, Range)]
    for name in ranges[:_MAX_SCATTERS]:
        x, y = {"key": name, "type": "PARAM"}, {"key": score, "type": "METRIC"}
        yield {"type": "SCATTER", "xaxis": x, "yaxis": y, "runsCountToCompare": 100}
