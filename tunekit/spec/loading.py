"""Checks a whole document, and reports all of its mistakes together."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from tunekit.contract import COMMAND
from tunekit.goal import PER_CLASS, Constraint, Goal, Mode
from tunekit.redaction import without_secrets
from tunekit.spec.command import Command, check_placeholders, read_command
from tunekit.spec.document import Document, KeyPath, did_you_mean
from tunekit.spec.model import FOOTPRINT, FORMAT, Schema, Spec
from tunekit.spec.references import Reference, read_reference, reference_to
from tunekit.spec.sections import (
    ResourceSettings,
    RuntimeSettings,
    SearchSettings,
    TrackingSettings,
)
from tunekit.spec.settings import S, read_settings
from tunekit.spec.space import Group
from tunekit.spec.space_reader import read_space
from tunekit.spec.try_first import read_configuration

DEFAULT_TRIALS = 32
DEFAULT_METRIC = "value"
"""The name of the number that a function returns, unless the spec gives another."""

_METRIC, _MODE, _OBJECTIVES = (("search", key) for key in ("metric", "mode", "objectives"))
_KEYS = ["name", "task", "data", "space", "training", "search", "resources", "runtime", "tracking"]
_OF_A_COMMAND = Schema(no_workers="a command starts its own processes, as with torchrun")
_ARCHIVE = re.compile(r"(.+)\.(zip|tgz|tar(\.\w+)?)", re.IGNORECASE)


def load_spec(document: Document, schemas: Mapping[str, Schema]) -> Spec:
    """Return the spec that `document` holds, or raise `SpecError` with every mistake in it.

    `schemas` describes the built-in tasks, by name.
    """
    task = _read_task(document, schemas)
    schema = schemas[task] if isinstance(task, str) else Schema()
    if isinstance(task, Command):
        schema = _OF_A_COMMAND
    space = read_space(document, schema.space)
    _check_top_level(document, space)
    search = _read_search(document, space)
    resources, runtime = _read_resources(document, schema), _read_runtime(document)
    tracking = None
    if document.data.get("tracking") is True:
        tracking = TrackingSettings()
    elif document.data.get("tracking") is not False:
        tracking = read_settings(document, ("tracking",), TrackingSettings)
    if task is None:  # The sections that are left can only be judged by their task.
        document.raise_problems()
    assert task is not None
    if search.scheduler == "stages" and not schema.has_stages:
        document.complain(("search", "scheduler"), "this task has no stages; use auto or none")
    if isinstance(task, Command):
        _check_command(document, task, space, search)
        runtime = runtime.model_copy(
            update={"working_dir": runtime.working_dir or str(task.folder)}
        )
    elif search.pattern:
        document.complain(("search", "pattern"), "is for what a `command` prints")
    data = _read_with_path(document, "data", schema.data, "path")
    spec = Spec(
        name=_read_name(document, task, data.path),
        task=task,
        goal=_read_goal(document, search, schema, space),
        data=data,
        space=space,
        training=read_settings(document, ("training",), schema.training),
        search=search,
        resources=resources,
        runtime=runtime,
        tracking=tracking,
        document=document,
    )
    if not document.problems:
        for path, message in schema.conflicts(spec):
            document.complain(path, message)
    document.raise_problems()
    return spec


def _check_top_level(document: Document, space: Group) -> None:
    if document.data.get("format", FORMAT) != FORMAT:
        document.complain(("format",), f"this tunekit reads format {FORMAT}; install a newer one")
    for key, value in document.data.items():
        # A key that starts with `x-` is free, to hold what anchors share.
        if key in (*_KEYS, COMMAND, "format") or key.startswith("x-"):
            continue
        hint = did_you_mean(key, [*_KEYS, COMMAND])
        if key in SearchSettings.model_fields and not isinstance(value, dict):
            hint = f"; did you mean 'search.{key}'?"
        elif key in space.members:
            hint = f"; did you mean 'space.{key}'?"
        document.complain((key,), f"unknown key{hint}")


def _check_command(
    document: Document, command: Command, space: Group, search: SearchSettings
) -> None:
    if not document.problems:
        check_placeholders(document, command, space)
    if not (search.metric or search.objectives or search.pattern):
        document.complain(_METRIC, "is required: the name under which the command prints its score")


def _read_task(
    document: Document, schemas: Mapping[str, Schema]
) -> str | Reference | Command | None:
    task, path = document.data.get("task"), ("task",)
    own = "one's own trainer is written file.py:Name or package.module:name"
    if COMMAND in document.data or task == COMMAND:
        if task not in (None, COMMAND):
            document.complain(path, "a `command` takes its place; keep one of the two")
        return read_command(document)
    if isinstance(task, Reference):
        return task
    if callable(task):
        return reference_to(document, path, task)
    if not isinstance(task, str):
        document.complain(path, f"is required: {', '.join(schemas)}; {own}, a script as `command`")
        return None
    if task in schemas:
        return task
    if (reference := read_reference(document, path, task)) is None:
        document.complain(path, f"unknown task '{task}' ({own}){did_you_mean(task, schemas)}")
    return reference


def _read_with_path(document: Document, section: str, model: type[S], key: str) -> S:
    """Return a section whose setting `key`, if it is a local path, is made absolute."""
    settings = read_settings(document, (section,), model)
    if (written := getattr(settings, key)) is None or "://" in written:
        return settings
    return settings.model_copy(update={key: str(document.existing((section, key), written))})


def _read_resources(document: Document, schema: Schema) -> ResourceSettings:
    asked = read_settings(document, ("resources",), ResourceSettings)
    gpus = 1 if asked.gpus == "auto" else asked.gpus

    def complain(key: str, message: str) -> None:
        document.complain(("resources", key), message)

    if asked.cpus != "auto" and asked.cpus > 1 and asked.cpus % 1:
        complain("cpus", "should be a fraction of one CPU, or a whole number")
    if asked.workers > 1 and gpus not in (0, 1):
        complain("gpus", "is for each of the workers: 1, 0 or auto")
    elif gpus > 1 and gpus % 1:
        complain("gpus", "should be a fraction of one GPU, or a whole number")
    if asked.accelerator and not gpus:
        complain("accelerator", "is a type of GPU, and gpus is 0")
    if asked.workers > 1 and schema.no_workers:
        complain("workers", f"should be 1, since {schema.no_workers}")
    can_pack = asked.workers == 1 and asked.gpus == "auto"
    if asked.trials_per_gpu != ResourceSettings().trials_per_gpu and not can_pack:
        complain("trials_per_gpu", "is for gpus: auto, with one worker")
    return asked


def _read_runtime(document: Document) -> RuntimeSettings:
    runtime = _read_with_path(document, "runtime", RuntimeSettings, "working_dir")
    if runtime.working_dir and not _is_folder(runtime.working_dir):
        document.complain(("runtime", "working_dir"), f"{runtime.working_dir} is not a folder")
    path = ("runtime", "pip")
    pip = [
        str(document.existing(path, line)) if line.endswith(".whl") and "://" not in line else line
        for line in runtime.pip
    ]
    return runtime.model_copy(update={"pip": pip})


def _read_search(document: Document, space: Group) -> SearchSettings:
    search = read_settings(document, ("search",), SearchSettings)
    if search.storage and "://" not in search.storage:
        folder = document.resolve(("search", "storage"), search.storage)
        search = search.model_copy(update={"storage": str(folder)})
    if search.try_first and not document.problems:
        given = [
            read_configuration(document, ("search", "try_first", index), space, written)
            for index, written in enumerate(search.try_first)
        ]
        search = search.model_copy(update={"try_first": given})
    if search.warm_start:
        path = ("search", "warm_start")
        places = [p if "://" in p else str(document.resolve(path, p)) for p in search.warm_start]
        search = search.model_copy(update={"warm_start": places})
    if (sampler := search.sampler).is_reference:
        path = ("search", "sampler")
        if reference := read_reference(document, path, sampler.name):
            search = search.model_copy(update={"sampler": sampler._replace(name=str(reference))})
        else:
            document.complain(path, "a reference is written file.py:Name or package.module:Name")
    if sampler.name == "grid":
        if continuous := space.continuous():
            message = f"a grid needs a choice, or a range with a step, for: {', '.join(continuous)}"
            document.complain(("search", "sampler"), message)
    elif search.trials is None and search.time is None:
        return search.model_copy(update={"trials": DEFAULT_TRIALS})
    return search


def _is_folder(path: str) -> bool:
    return os.path.isdir(path)  # noqa: PTH112 (it also answers for a name that is too long)


def _read_name(document: Document, task: str | Reference | Command, data: str | None) -> str:
    if (name := document.data.get("name")) is None:
        return _default_name(document, task, data)
    text = str(name) if isinstance(name, str | int | float) else ""
    if not re.fullmatch(r"[^/\\]{1,100}", text) or not text.isprintable() or not text.strip(". "):
        document.complain(("name",), "should be up to 100 characters that can name a folder")
    return text


def _default_name(document: Document, task: str | Reference | Command, data: str | None) -> str:
    """Return a name made of that of the spec's file, or else the task, and the data's folder.

    An archive that a built-in task unpacks counts as a folder.
    """
    file = Path(document.source).stem if document.lines else None
    parts = [file or (task if isinstance(task, str) else task.name)]
    if data:
        is_uri = "://" in data
        path = Path(without_secrets(data).partition("?")[0] if is_uri else data)
        is_folder = not path.suffix if is_uri else _is_folder(data)
        archive = isinstance(task, str) and _ARCHIVE.fullmatch(path.name)
        parts.append(path.name if is_folder else archive[1] if archive else path.parent.name)
    name = re.sub(r"[^\w.-]+", "-", "-".join(dict.fromkeys(parts)))
    return name.strip("-.")[:100] or "search"


def _read_goal(document: Document, search: SearchSettings, schema: Schema, space: Group) -> Goal:
    checker = _MetricChecker(document, schema, space)
    if not schema.metrics and search.epoch_size is not None:
        document.complain(("search", "epoch_size"), "one's own trainer sizes its own epochs")
    objectives = dict(search.objectives or {})
    metric = search.metric or next(iter(objectives or schema.metrics), DEFAULT_METRIC)
    if objectives and metric != next(iter(objectives)):
        document.complain(_METRIC, "should be the first of search.objectives; leave it out")
    mode = objectives.pop(metric, None)
    if mode and search.mode not in (None, mode):
        document.complain(_MODE, f"search.objectives has {mode} for {metric}; leave mode out")
    paths = (_OBJECTIVES, _OBJECTIVES) if search.objectives else (_METRIC, _MODE)
    first = checker.mode(metric, mode or search.mode, *paths)
    others = [Goal(name, checker.mode(name, mode, *paths)) for name, mode in objectives.items()]
    constraints = [Constraint.parse(text) for text in search.constraints or ()]
    for index, constraint in enumerate(constraints):
        if not constraint.metric.startswith(PER_CLASS):
            checker.require_known(constraint.metric, ("search", "constraints", index))
    return Goal(metric, first, tuple(others), tuple(constraints))


class _MetricChecker:
    """Checks the names and modes of metrics against those that the task reports."""

    def __init__(self, document: Document, schema: Schema, space: Group) -> None:
        self._document = document
        self._known = {**schema.metrics, **FOOTPRINT} if schema.metrics else {}
        self._own: str | None = None
        """What of one's own may report metrics that tunekit does not know."""
        if not schema.metrics:
            self._own = "trainer"
        elif space.parts("metric"):
            self._own = "metric"

    def mode(self, metric: str, given: Mode | None, name_path: KeyPath, path: KeyPath) -> Mode:
        """Return the mode of `metric`, which is named at `name_path` and given a mode at `path`."""
        complain = self._document.complain
        if known := self._known.get(metric):
            if given not in (None, known):
                complain(path, f"{metric} is best at its {known}; leave mode out")
            return known
        self.require_known(metric, name_path)
        key = ".".join(map(str, path))
        has_complaint = any(problem.key == key for problem in self._document.problems)
        if self._own and given is None and not has_complaint:
            needed = f"{metric} needs a mode, as in {{loss: min}},"
            if path == _MODE:
                needed = "is required"
            complain(path, f"{needed} for one's own {self._own}: min or max")
        return given or "min"

    def require_known(self, metric: str, path: KeyPath) -> None:
        if metric not in self._known and not self._own:
            hint = did_you_mean(metric, self._known)
            self._document.complain(path, f"unknown metric '{metric}'{hint}")
