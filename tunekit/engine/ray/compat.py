"""Everything that tunekit takes from Ray's internals, and the check that it is all still there.

Ray may change any of these names in any release. To support a new one, run the engine's tests and
`tests/cli/test_network.py` on it, and then change `SUPPORTED_VERSIONS`, `pyproject.toml` and
`cluster/versions.txt` together. Internals are named in strings and not imported, so that a missing
one is reported by `check_ray` and not by an `ImportError`.
"""

import dis
import inspect
import os
import pkgutil
import re
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from unittest import mock

import ray
from ray.exceptions import RayTaskError

from tunekit.errors import UserError

if TYPE_CHECKING:
    from ray.tune import PlacementGroupFactory
    from ray.tune.experiment import Trial

SUPPORTED_VERSIONS = ">=2.61,<2.62"

HEAD_RESOURCE = "node:__internal_head__"
"""The resource that only the head node has."""

OFFLINE_VARIABLES = {
    # Despite its name, this keeps every port on loopback on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Without this, Ray reports that usage statistics have been turned off.
    "RAY_USAGE_STATS_REPORT_URL": "disabled://",
}
"""The undocumented variables that keep a local Ray from the network."""

_CONTROLLER = "ray.tune.execution.tune_controller.TuneController"
_TRIAL_MODULE = "ray.tune.experiment.trial"

# Ray's API server asks cloud metadata addresses who its provider is, even with the dashboard and
# usage statistics off, and no setting stops it. So it is never started. The others serve only an
# autoscaler, the forwarding of output and Ray Client.
_NEVER_STARTED = [
    "ray._private.node.Node.start_api_server",
    "ray._private.node.Node.start_monitor",
    "ray._private.node.Node.start_log_monitor",
    "ray._private.node.Node.start_ray_client_server",
]
_WHY_AGENT_IS_MINIMAL = "ray._private.utils.get_dashboard_dependency_error"
_ALLOWS_OTHER_NODES = "ray._private.ray_constants.ENABLE_RAY_CLUSTER"
_POPEN = "ray._private.services.ConsolePopen"
_PRINT = "ray._private.worker.print_to_stdstream"
_SET_SIGTERM_HANDLER = "ray._private.utils.set_sigterm_handler"
_NO_NATIVE_HANDLERS = "ray._private.ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER"
_SESSION = "ray.train._internal.session._session"
_POST_INIT_HOOKS = "ray._private.worker._post_init_hooks"
# At its end Tune would write out every job, and read them back.
_SKIPPED = [f"{_CONTROLLER}.checkpoint", "ray.tune.tune.ExperimentAnalysis"]
# A variable turns the loggers off, but not the progress callback, which holds on to every job.
_DEFAULT_CALLBACKS = "ray.tune.tune._create_default_callbacks"
# For each job Tune would ask the cluster five times which class to run.
_CACHED = [f"{_TRIAL_MODULE}.get_trainable_cls", f"{_TRIAL_MODULE}.validate_trainable"]
_GCS_CLIENT = "ray._raylet.GcsClient"
_PREEMPTION = "ray.core.generated.autoscaler_pb2.DRAIN_NODE_REASON_PREEMPTION"
_CLIENT_IS_CONNECTED = "ray.util.client.RayAPIStub.is_connected"
# These two are slow to load, so they are checked by their source.
_KUBERAY_CONFIG = "ray.autoscaler._private.kuberay.autoscaling_config"
_AUTOSCALER_SDK = "ray.autoscaler.v2.sdk"

ATTRIBUTES = [
    *_NEVER_STARTED,
    _WHY_AGENT_IS_MINIMAL,
    _ALLOWS_OTHER_NODES,
    _POPEN,
    _PRINT,
    _SET_SIGTERM_HANDLER,
    _NO_NATIVE_HANDLERS,
    *_SKIPPED,
    _DEFAULT_CALLBACKS,
    *_CACHED,
    _POST_INIT_HOOKS,
    _SESSION,
    _GCS_CLIENT,
    _PREEMPTION,
    _CLIENT_IS_CONNECTED,
    # `spec.tune_space` reads these two, since it may not import Ray.
    "ray.tune.registry._ParameterRegistry.references",
    "ray.tune.registry._ParameterRegistry.to_flush",
    f"{_CONTROLLER}._actor_cache",
    f"{_CONTROLLER}._failed_trials",
    f"{_CONTROLLER}._on_training_result",
    f"{_CONTROLLER}._pending_trials_list",
    f"{_CONTROLLER}._schedule_trial_task",
    f"{_CONTROLLER}._stopped_trials",
    f"{_CONTROLLER}._trial_task_failure",
    f"{_CONTROLLER}._trials",
    f"{_CONTROLLER}._trials_to_cache",
    f"{_CONTROLLER}.stop_trial",
    f"{_TRIAL_MODULE}.Trial.pickled_error_file",
    f"{_TRIAL_MODULE}.Trial.temporary_state",
    f"{_TRIAL_MODULE}._TemporaryTrialState.ray_actor",
    "ray.tune.Trainable._setup_logdir",
    "ray.tune.utils.object_cache._ObjectCache.decrease_max",
    "ray.tune.utils.object_cache._ObjectCache.increase_max",
]
"""The dotted name of each internal that this module patches, reads or overrides."""

LITERALS = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "ray._private.ray_constants",
    "RAY_USAGE_STATS_REPORT_URL": "ray._common.usage.usage_lib",
    "RAY_JOB_STOP_WAIT_TIME_S": "ray.dashboard.modules.job.job_supervisor",
    "__internal_head__": "ray._common.constants",
    "runtime_resources": "ray._private.ray_constants",  # `environment` looks for it in paths.
    "--autoscaling-config=": "ray._private.services",
    "gcs_client.drain_node(": "ray.scripts.scripts",
    "--gcs-address=": "ray._private.services",
    "--logs-dir=": "ray._private.services",
    "{PROCESS_TYPE_MONITOR}.log": "ray._private.ray_constants",
    "Failed to launch {} nodes of type {}: {}": "ray.autoscaler.v2.instance_manager.node_provider",
    "class AutoscalingConfigProducer": _KUBERAY_CONFIG,
    "def get_cluster_status": _AUTOSCALER_SDK,
}
"""Each undocumented variable, option, message and so on, with the module that spells it out."""

_ANY_NUMBER = 10**6
_FAILED_LAUNCH = re.compile(r"Failed to launch (\d+) nodes of type (\S+): (.*)")


def check_ray() -> None:
    """Raise `UserError` if the installed Ray lacks an internal. This starts no process."""
    missing = [name for name in ATTRIBUTES if not _has_attribute(name)]
    missing += [text for text, module in LITERALS.items() if not _mentions(module, text)]
    if missing:
        raise UserError(
            f"tunekit cannot use Ray {ray.__version__}, which lacks {', '.join(missing)}. Install "
            f"a supported version with `pip install 'ray[tune]{SUPPORTED_VERSIONS}'`"
        )


def _has_attribute(dotted_name: str) -> bool:
    """Whether a module or a class has the attribute, or the class's `__init__` sets it."""
    owner_name, _, name = dotted_name.rpartition(".")
    try:
        owner = pkgutil.resolve_name(owner_name)
    except (ImportError, AttributeError):
        return False
    if hasattr(owner, name):
        return True
    initializer = inspect.unwrap(owner.__init__)
    return inspect.isfunction(initializer) and any(
        instruction.opname == "STORE_ATTR" and instruction.argval == name
        for instruction in dis.get_instructions(initializer)
    )


def _mentions(module: str, text: str) -> bool:
    """Whether the module's source has `text`. The module is not imported."""
    file = Path(ray.__file__).parents[1].joinpath(*module.split("."))
    try:
        return text in file.with_suffix(".py").read_text(encoding="utf-8")
    except OSError:  # If Ray was installed without its sources, there is no telling.
        return file.with_suffix(".pyc").exists()


def _do_nothing(*_: Any, **__: Any) -> None:
    pass


@contextmanager
def loopback_only() -> Iterator[None]:
    """Keep Ray's ports on loopback, also if Ray was imported before `OFFLINE_VARIABLES` was set."""
    with mock.patch(_ALLOWS_OTHER_NODES, False):
        yield


def with_minimal_agent() -> AbstractContextManager[object]:
    """Start the node's agent as an install without the dashboard does, with no servers.

    The full one can take longer to load than the 15 seconds after which its node gives up.
    """
    return mock.patch(_WHY_AGENT_IS_MINIMAL, ImportError)


@contextmanager
def without_api_server() -> Iterator[None]:
    """Keep `ray.init` from starting the API server, which calls cloud metadata addresses.

    The autoscaler's monitor, the log monitor and the server for Ray Client are left out too.
    """
    with ExitStack() as stack:
        for name in _NEVER_STARTED:
            stack.enter_context(mock.patch(name, _do_nothing))
        yield


@contextmanager
def starting_processes_with(popen: type[subprocess.Popen[Any]]) -> Iterator[None]:
    """Have `ray.init` start Ray's own processes with the class `popen`."""
    with mock.patch(_POPEN, popen):
        yield


@contextmanager
def without_signal_handlers() -> Iterator[None]:
    """Keep `ray.init` from installing handlers, in Python and C++, that end a search uncleanly."""
    with mock.patch(_SET_SIGTERM_HANDLER, _do_nothing), mock.patch(_NO_NATIVE_HANDLERS, True):
        yield


def as_tune_session(stand_in: object) -> AbstractContextManager[object]:
    """Have `tune.report` and its kin call `stand_in`, however the user's code has imported them."""
    return mock.patch(_SESSION, stand_in)


def keep_bound_parameters() -> None:
    """Keep `ray.init` from moving what `tune.with_parameters` has bound into the object store.

    Jobs get those values in the trainer's pickle, and the store ends with the search.
    """
    hooks = pkgutil.resolve_name(_POST_INIT_HOOKS)
    hooks[:] = [hook for hook in hooks if hook.__qualname__ != "_ParameterRegistry.flush"]


@contextmanager
def redirecting_messages(receive: Callable[[str], None]) -> Iterator[None]:
    """Pass each line that Ray would print in the driver to `receive`."""

    def redirect(message: Mapping[str, Any], **_: Any) -> None:
        for line in message["lines"]:
            receive(line)

    with mock.patch(_PRINT, redirect):
        yield


def is_client() -> bool:
    """Whether this process is connected through Ray Client, as after `ray.init("ray://...")`."""
    return pkgutil.resolve_name("ray.util.client:ray").is_connected()


class AutoscalerFiles(NamedTuple):
    """The files of an autoscaler's process."""

    config: Path | None
    """It has none on a cluster whose nodes are started by hand."""
    log: Path


def autoscaler_files(command_line: list[str], port: str) -> AutoscalerFiles | None:
    """Return the files of a process, if it is the autoscaler of the head at `port`."""
    options = dict(word.partition("=")[::2] for word in command_line)
    is_monitor = any(word.endswith("/monitor.py") for word in command_line)
    if not is_monitor or not options.get("--gcs-address", "").endswith(f":{port}"):
        return None
    config = options.get("--autoscaling-config")
    log = Path(options["--logs-dir"], "monitor.log")
    return AutoscalerFiles(Path(config).expanduser() if config else None, log)


def kuberay_cluster_name() -> str | None:
    """Return the name of the RayCluster, if this process is in one of KubeRay's pods."""
    return os.environ.get("RAY_CLUSTER_NAME") if "KUBERNETES_SERVICE_HOST" in os.environ else None


def kuberay_config(name: str, namespace: str) -> dict[str, Any]:
    """Ask Kubernetes for a RayCluster, and return it as the autoscaler's file would have it."""
    return pkgutil.resolve_name(_KUBERAY_CONFIG).AutoscalingConfigProducer(name, namespace)()


class FailedLaunch(NamedTuple):
    """Nodes that the cloud has refused to the autoscaler."""

    nodes: int
    node_type: str
    reason: str


def failed_launches(log: str) -> list[FailedLaunch]:
    """Return the failures in a part of the autoscaler's log. Its status leaves their reason out."""
    return [
        FailedLaunch(int(nodes), node_type, reason.removeprefix("Node Launch Exception "))
        for nodes, node_type, reason in _FAILED_LAUNCH.findall(log)
    ]


def has_booting_nodes(address: str) -> bool:
    """Whether the autoscaler of the head at `address` has nodes that have yet to join."""
    return bool(pkgutil.resolve_name(_AUTOSCALER_SDK).get_cluster_status(address).pending_nodes)


@contextmanager
def without_tune_bookkeeping() -> Iterator[None]:
    """Keep `tune.run` from logging, saving and analysing jobs, and from repeating look-ups."""
    with ExitStack() as stack:
        for name in _SKIPPED:
            stack.enter_context(mock.patch(name, _do_nothing))
        stack.enter_context(mock.patch(_DEFAULT_CALLBACKS, return_value=[]))
        for name in _CACHED:
            stack.enter_context(mock.patch(name, cache(pkgutil.resolve_name(name))))
        yield


class WithoutLogFolder:
    """A mixin for a `Trainable`. Tune would make a folder for each job, and change into it."""

    def _setup_logdir(self) -> None:
        pass


def actor_of(trial: "Trial") -> Any:
    """Return the handle of the actor that runs `trial`, or None if it has none."""
    return trial.temporary_state.ray_actor


def train_with(controller: Any, trial: "Trial", method: str, *arguments: object) -> None:
    """Have Tune call a method of the trial's actor, and treat the outcome as that of `train`."""
    controller._schedule_trial_task(
        trial,
        method,
        arguments,
        on_result=controller._on_training_result,
        on_error=controller._trial_task_failure,
    )


def end_pending_trial(controller: Any, trial: "Trial") -> None:
    """End a trial that is still waiting for an actor."""
    controller.stop_trial(trial)


def error_of(trial: "Trial") -> Exception | None:
    """Return the error that ended `trial`, without Ray's wrappers, or None if Tune kept none."""
    file = trial.pickled_error_file
    error = ray.cloudpickle.loads(Path(file).read_bytes()) if file else None
    while isinstance(error, RayTaskError):
        error = error.cause
    return error


def drain_this_node(reason: str) -> None:
    """Have Ray place nothing more on this node, which leaves the cluster once it is idle."""
    context = ray.get_runtime_context()
    client = pkgutil.resolve_name(_GCS_CLIENT)(address=context.gcs_address)
    no_deadline = 0
    client.drain_node(context.get_node_id(), pkgutil.resolve_name(_PREEMPTION), reason, no_deadline)


def forget_ended_trials(controller: Any) -> None:
    """Drop ended trials from Tune, which would look through them all whenever none is running."""
    for trials in (controller._trials, controller._pending_trials_list):
        trials[:] = [trial for trial in trials if not trial.is_finished()]
    controller._stopped_trials.clear()
    controller._failed_trials.clear()
    controller._trials_to_cache.clear()


def keep_idle_actors(controller: Any, resources: "PlacementGroupFactory") -> None:
    """Have Tune keep every idle actor that has these resources."""
    controller._actor_cache.increase_max(resources, _ANY_NUMBER)


def release_idle_actors(controller: Any, resources: "PlacementGroupFactory") -> None:
    """Undo `keep_idle_actors`."""
    controller._actor_cache.decrease_max(resources, _ANY_NUMBER)
