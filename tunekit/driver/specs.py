"""Gets a spec ready to run: reads it, fetches its data, fits its defaults and prepares its task."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import getitem
from typing import Any, cast

from tunekit.adapters import preparation
from tunekit.data.archives import ARCHIVE_SUFFIXES
from tunekit.data.cache import cache_folder
from tunekit.data.parallel import on_usable_cores
from tunekit.data.storage import Storage, is_uri, local_copy
from tunekit.driver.widening import is_wider
from tunekit.engine.placement import Machine, this_machine, within_launch_limit
from tunekit.ledger.state import SearchState
from tunekit.spec.credentials import refuse_credentials
from tunekit.spec.loading import load_spec
from tunekit.spec.model import Spec
from tunekit.spec.reading import Overrides, Source, built_in_specs, read_document
from tunekit.spec.references import Reference
from tunekit.spec.sections import ResourceSettings
from tunekit.tasks.base.task import Prepared
from tunekit.tasks.idle_settings import refuse_idle_settings
from tunekit.tasks.registry import SCHEMAS, TASKS
from tunekit.tasks.user_code import as_in_a_trial, import_checked, import_folders

PathLike = str | os.PathLike[str]

_MOST_USEFUL_CORES = 16
_NEWER_DATA_KEYS = {"max_val_size", "folds"}
"""Today's shipped specs set one of these, and those that stored searches began with set none."""


def read_spec(source: Source, overrides: Overrides = (), data: PathLike | None = None) -> Spec:
    """Check a spec that continues no search, and fetch its data if that is at a URI."""
    spec = load_any_spec(source, overrides, data)
    refuse_credentials(spec.document)
    return with_local_data(spec)


def load_any_spec(source: Source, overrides: Overrides, data: PathLike | None) -> Spec:
    """Read and check a spec, without refusing the secrets that a stored search may already hold.

    `data` replaces `data.path`. Data at a URI is not fetched.
    """
    document = read_document(source, overrides)
    if data is not None:
        document.override(("data", "path"), os.fspath(data))
    return load_spec(document, SCHEMAS)


def with_local_data(spec: Spec) -> Spec:
    """Return `spec` with a copy in the cache in place of data that is at a URI."""
    if not is_uri(spec.data.path):
        return spec
    source = Storage(str(spec.data.path))
    is_whole = source.name.lower().endswith((".parquet", *ARCHIVE_SUFFIXES))
    may_list_other_files = isinstance(spec.task, str) and not is_whole
    copy = str(local_copy(source, cache_folder(), with_neighbours=may_list_other_files))
    return replace(spec, data=spec.data.model_copy(update={"path": copy}), data_uri=str(source))


def fit_defaults(
    spec: Spec, earlier: SearchState | None = None, machines: Sequence[Machine] = ()
) -> Spec:
    """Return `spec` with the defaults that depend on the data and on `machines`, or this machine.

    A GPU gets a larger backbone, for example. A search that is resumed on another machine keeps the
    values that it began with, which `earlier` has.

    Only the defaults decide whether some settings are worth searching, so a new search is refused
    here, with a `SpecError`, if one is not. So is a wider space. A search that has begun can
    always go on in its own.
    """
    if not isinstance(spec.task, str):
        return spec
    task = TASKS[spec.task]
    if earlier is None or earlier.goal != spec.goal:
        spec = task.with_default_metric(spec)
    if task.has_defaults(spec):
        machines = machines or this_machine()
        defaults = task.defaults(spec, has_gpu(spec, machines))
        spec = task.with_defaults(spec, _with_recorded_values(defaults, earlier, "space"))
        of_data = task.data_defaults(spec, has_gpu(spec))  # Data is prepared on this machine.
        data = spec.data.model_copy(update=_with_recorded_values(of_data, earlier, "data"))
        spec = replace(spec, data=data)
        if task.has_stages(spec) and not has_gpu(spec, machines):
            spec = _with_whole_machines(spec, machines)
    if earlier:
        spec = _without_newer_settings(spec, earlier)
    if earlier is None or is_wider(earlier, spec):
        refuse_idle_settings(spec)
    return spec


def _with_recorded_values(
    defaults: dict[str, Any], earlier: SearchState | None, section: str
) -> dict[str, Any]:
    recorded = earlier.opened.spec[section] if earlier else {}
    for key in defaults.keys() & recorded.keys():
        if isinstance(defaults[key], dict) or not isinstance(recorded[key], dict):
            defaults[key] = recorded[key]
    return defaults


def _with_whole_machines(spec: Spec, machines: Sequence[Machine]) -> Spec:
    """Give each trial a machine's cores, since a stage mostly waits for the one before it."""
    if spec.search.concurrency != "auto" or spec.resources != ResourceSettings(
        gpus=spec.resources.gpus
    ):
        return spec
    cores = [each.cpus for each in within_launch_limit(machines) if each.cpus]
    width = min(_MOST_USEFUL_CORES, *cores)  # A trial has to fit on any machine.
    slots = sum(int(each // width) for each in cores)
    return replace(spec, search=spec.search.model_copy(update={"concurrency": slots}))


def _without_newer_settings(spec: Spec, earlier: SearchState) -> Spec:
    """Leave out the task's settings that are newer than the search, unless the spec gives them."""
    known = earlier.opened.spec["space"].keys() | (spec.document.data.get("space") or {}).keys()
    newer = [(key,) for key in spec.space.members if key not in known]
    return replace(spec, space=spec.space.without(newer))


def with_stored_shipped_spec(spec: Spec, earlier: SearchState) -> Spec:
    """Return `spec`, unless it is a shipped one and the search began with an earlier edition of it.

    Then the command's overrides apply to the space that the search stored.
    """
    document, stored = spec.document, earlier.opened.spec
    is_shipped = document.source in map(str, built_in_specs().values())
    new_keys = spec.resolved()["data"].keys() - stored["data"].keys()
    is_newer = any(("data", key) not in document.overridden for key in new_keys & _NEWER_DATA_KEYS)
    if not (is_shipped and is_newer and stored["task"] == spec.task):
        return spec
    older = read_document({"task": spec.task, "space": stored["space"]})
    for path in document.overridden:
        older.override(path, reduce(getitem, path, cast(Any, document.data)))
    loaded = load_spec(older, SCHEMAS)
    data = loaded.data.model_copy(update={"train_on_val": trains_on_val(spec)})
    kept = {key: stored["search"][key] for key in ("scheduler", "epochs")}
    kept = {key: value for key, value in kept.items() if ("search", key) not in older.overridden}
    search = spec.search.model_copy(update=kept)
    goal = spec.goal
    if {("search", "metric"), ("search", "objectives")}.isdisjoint(older.overridden):
        goal = replace(goal, metric=earlier.goal.metric, mode=earlier.goal.mode)
    return replace(spec, space=loaded.space, data=data, search=search, goal=goal, document=older)


def has_gpu(spec: Spec, machines: Sequence[Machine] = ()) -> bool:
    """Whether `machines`, or else this one, have a GPU that the spec allows."""
    return spec.resources.gpus != 0 and any(each.gpus for each in machines or this_machine())


def with_checked_sampler(spec: Spec) -> Spec:
    """Return `spec` with its sampler imported. Raise `SpecError` if that cannot run the search."""
    from tunekit.strategy.samplers.registry import sampler_problem  # It loads Optuna.

    sampler, path = spec.search.sampler, ("search", "sampler")
    if sampler.is_reference:
        reference = Reference.parse(sampler.name, import_folders(spec))
        with as_in_a_trial(spec):
            sampler = sampler._replace(factory=import_checked(spec, path, reference))
        spec.document.raise_problems()
    if problem := sampler_problem(sampler, spec.space, spec.goal):
        spec.document.complain(path, problem)
        spec.document.raise_problems()
    return replace(spec, search=spec.search.model_copy(update={"sampler": sampler}))


def trains_on_val(spec: Spec) -> bool:
    """Whether the validation split is trained on too."""
    return getattr(spec.data, "train_on_val", False)


@on_usable_cores()
def prepare(spec: Spec) -> Prepared:
    """Check the models and data of `spec`, and do the work that its trials share."""
    if isinstance(spec.task, str):
        return TASKS[spec.task].prepare(spec)
    return preparation.prepare(spec)
