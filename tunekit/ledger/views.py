"""Files that present the ledger to people and other tools. Each can be written again from it."""

import io
import json
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from ruamel.yaml import YAML

from tunekit.data.cache import staged
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.state import SearchState
from tunekit.spec.space import flatten

_TYPES = {
    "number": pa.int64(),
    "state": pa.string(),
    "epochs": pa.int64(),
    "value": pa.float64(),
    "best_epoch": pa.int64(),
    "seconds": pa.float64(),
    "error": pa.string(),
}


def as_yaml(spec: Mapping[str, Any]) -> str:
    """Return a spec as YAML, with its keys in their order."""
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = False
    yaml.representer.sort_base_mapping_type_on_output = False
    text = io.StringIO()
    yaml.dump(spec, text)
    return text.getvalue()


def write_spec(folder: SearchFolder, state: SearchState) -> None:
    """Write `spec.yaml`, which is the resolved spec of the latest driver."""
    with staged(folder.spec) as draft:
        draft.write_text(as_yaml(state.opened.spec), encoding="utf-8")


def write_provenance(folder: SearchFolder, state: SearchState) -> None:
    """Write `provenance.json`, with the seeds and what it takes to repeat each driver's work."""
    seeds = {"search": state.opened.spec["search"]["seed"]}
    seeds["confirmation"] = sorted({rerun.seed for rerun in state.reruns})
    with staged(folder.provenance) as draft:
        draft.write_text(json.dumps({"seeds": seeds, "runs": state.provenance}, indent=2))


def write_table(folder: SearchFolder, state: SearchState) -> None:
    """Write `trials.parquet`, with each trial's parameters and the metrics of its best epoch."""
    rows = table_rows(state.trials, has_constraints=bool(state.goal.constraints))
    names = [*_TYPES, *sorted({name for row in rows for name in row} - _TYPES.keys())]
    table = pa.table({name: _column(name, [row.get(name) for row in rows]) for name in names})
    with staged(folder.table) as draft:
        pq.write_table(table, draft)


def table_rows(trials: Iterable[Any], has_constraints: bool) -> list[dict[str, Any]]:
    """Return a row for each trial of the ledger, or of a result."""
    names = [*_TYPES, *(["meets_constraints"] if has_constraints else [])]
    return [
        {name: getattr(trial, name) for name in names}
        | {f"params.{key}": value for key, value in flatten(trial.params).items()}
        | flatten(trial.metrics, "metrics.")
        | {f"user_attrs.{key}": value for key, value in trial.user_attrs.items()}
        for trial in trials
    ]


def _column(name: str, values: list[Any]) -> pa.Array:
    kinds = {type(value) for value in values if value is not None}
    numbers = kinds <= {int, float} and all(abs(value or 0) < 2**53 for value in values)
    if name in _TYPES or numbers or kinds in ({str}, {bool}):
        return pa.array(values, _TYPES.get(name))
    # A choice can mix types, or hold lists.
    return pa.array([v if v is None or isinstance(v, str) else json.dumps(v) for v in values])
