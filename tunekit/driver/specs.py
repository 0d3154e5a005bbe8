"""Defaults that depend on the machine and the data, such as a larger backbone on a GPU."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tunekit.data.cache import cache_folder
from tunekit.data.storage import Storage, is_uri, local_copy
from tunekit.engine.placement import Machine, this_machine
from tunekit.ledger.state import SearchState
from tunekit.spec.credentials import refuse_credentials
from tunekit.spec.loading import load_spec
from tunekit.spec.model import Spec
from tunekit.spec.reading import Overrides, Source, read_document
from tunekit.tasks.idle_settings import refuse_idle_settings
from tunekit.tasks.registry import SCHEMAS, TASKS, with_defaults

PathLike = str | os.PathLike[str]


def read_spec(source: Source, overrides: Overrides = (), data: PathLike | None = None) -> Spec:
    """Check a spec that continues no search, and fetch its data if that is at a URI."""
    spec = load_any_spec(source, overrides, data)
    refuse_credentials(spec.document)
    return with_local_data(spec)


def load_any_spec(source: Source, overrides: Overrides, data: PathLike | None) -> Spec:
    document = read_document(source, overrides)
    if data is not None:
        document.override(("data", "path"), os.fspath(data))
    return load_spec(document, SCHEMAS)


def with_local_data(spec: Spec) -> Spec:
    if not is_uri(spec.data.path):
        return spec
    source = Storage(str(spec.data.path))
    lists_others = isinstance(spec.task, str) and not source.name.lower().endswith(".parquet")
    copy = str(local_copy(source, cache_folder(), with_neighbours=lists_others))
    return replace(spec, data=spec.data.model_copy(update={"path": copy}), data_uri=str(source))


def fit_defaults(
    spec: Spec, earlier: SearchState | None = None, machines: Sequence[Machine] = ()
) -> Spec:
    """A search that is resumed on another machine keeps the values that it began with.

    Only the defaults decide whether some settings are worth searching, so a new search is refused
    here, with a `SpecError`, if one is not. A search that has begun can always go on.
    """
    if not isinstance(spec.task, str):
        return spec
    if fit := TASKS[spec.task].defaults:
        spec = with_defaults(spec, _as_recorded(fit.load()(spec, has_gpu(spec, machines)), earlier))
    if earlier is None:
        refuse_idle_settings(spec)
    return spec


def _as_recorded(defaults: dict[str, Any], earlier: SearchState | None) -> dict[str, Any]:
    recorded = earlier.opened.spec["space"] if earlier else {}
    for key in defaults.keys() & recorded.keys():
        if not isinstance(recorded[key], dict):
            defaults[key] = recorded[key]
    return defaults


def has_gpu(spec: Spec, machines: Sequence[Machine] = ()) -> bool:
    """Whether `machines`, or else this one, have a GPU that the spec allows."""
    return spec.resources.gpus != 0 and any(each.gpus for each in machines or this_machine())
