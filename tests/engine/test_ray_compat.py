"""Ray's internals are used in one module, which checks them before Ray starts."""

import ast
import pkgutil
import re
import tomllib

import psutil
import pytest
import ray
from packaging.specifiers import SpecifierSet
from ray import tune
from support import ROOT

from tunekit.engine.ray import cluster, compat
from tunekit.errors import UserError

RAY_PACKAGE = ROOT / "tunekit/engine/ray"
COMPAT = RAY_PACKAGE / "compat.py"
DOCUMENTED_VARIABLES = {
    "RAY_ADDRESS",
    "RAY_AIR_NEW_OUTPUT",
    "RAY_AUTH_TOKEN",
    "RAY_HEAD_IP",
    "RAY_TMPDIR",
    "RAY_TRAIN_V2_ENABLED",
    "RAY_USAGE_STATS_ENABLED",
    "TUNE_DISABLE_SIGINT_HANDLER",
    "TUNE_GLOBAL_CHECKPOINT_S",
    "TUNE_MAX_PENDING_TRIALS_PG",
}


def variables_in(file):
    return set(re.findall(r"\b(?:RAY|TUNE)_\w+", file.read_text()))


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def private_names_in(source):
    """Return the private names that the source takes from anything but `self`."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Attribute(value=ast.Name(id="self")):
                pass
            case ast.Attribute(attr=name) | ast.keyword(arg=str(name)) | ast.alias(name=name):
                names.update(name.split("."))
            case ast.ImportFrom(module=str(name)):
                names.update(name.split("."))
            case ast.Constant(value=str(name)) if re.fullmatch(r"ray(\.\w+)+", name):
                names.update(name.split("."))
    return set(filter(is_private, names))


def test_the_installed_ray_is_supported_and_pinned_everywhere():
    compat.check_ray()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert f"ray[tune]{compat.SUPPORTED_VERSIONS}" in project["dependencies"]
    [on_clusters] = re.findall(r"(?m)^ray==(.+)", (ROOT / "cluster/versions.txt").read_text())
    supported = SpecifierSet(compat.SUPPORTED_VERSIONS)
    assert ray.__version__ in supported and on_clusters in supported


@pytest.mark.parametrize("name", compat.ATTRIBUTES)
def test_each_missing_internal_is_named(name, monkeypatch):
    owner_name, _, attribute = name.rpartition(".")
    owner = pkgutil.resolve_name(owner_name)
    if hasattr(owner, attribute):
        monkeypatch.delattr(owner, attribute)
    else:
        monkeypatch.setattr(owner, "__init__", lambda self: None)
    with pytest.raises(UserError, match=re.escape(name)):
        compat.check_ray()


def test_a_moved_module_and_a_renamed_variable_are_named(monkeypatch):
    monkeypatch.setattr(compat, "ATTRIBUTES", ["ray._moved.node.Node.start"])
    monkeypatch.setattr(compat, "LITERALS", {"RAY_RENAMED": "ray._private.ray_constants"})
    with pytest.raises(UserError, match=r"lacks ray\._moved\.node\.Node\.start, RAY_RENAMED\."):
        compat.check_ray()


@pytest.mark.parametrize("connect", [cluster.local_ray, lambda: cluster.joined_ray("auto")])
def test_an_unsupported_ray_is_refused_before_any_process_starts(connect, monkeypatch):
    monkeypatch.delattr("ray._private.node.Node.start_api_server")
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    monkeypatch.setattr(ray, "init", lambda **_: pytest.fail("Ray was started"))
    before = set(psutil.Process().children())
    with pytest.raises(UserError, match=re.escape(compat.SUPPORTED_VERSIONS)), connect():
        pass
    assert set(psutil.Process().children()) <= before


def test_compat_checks_all_the_private_names_that_it_uses():
    checked = {part for name in compat.ATTRIBUTES for part in name.split(".")}
    checked |= {part for module in compat.LITERALS.values() for part in module.split(".")}
    assert private_names_in(COMPAT.read_text()) <= checked
    assert compat.OFFLINE_VARIABLES.keys() <= compat.LITERALS.keys()


def test_no_other_module_touches_an_internal():
    internals = {name.rpartition(".")[2] for name in compat.ATTRIBUTES} - {"checkpoint"}
    base_classes = (tune.Trainable, tune.search.Searcher, tune.schedulers.FIFOScheduler)
    internals |= {name for base in base_classes for name in dir(base) if is_private(name)}
    for file in set(RAY_PACKAGE.glob("*.py")) - {COMPAT}:
        source = file.read_text()
        assert private_names_in(source) == set(), file
        assert internals & set(re.findall(r"\w+", source)) == set(), file
    for file in set((ROOT / "tunekit").rglob("*.py")) - {COMPAT}:
        assert variables_in(file) <= DOCUMENTED_VARIABLES, file
        source = file.read_text()
        if file == ROOT / "tunekit/api/notebook.py":
            # This logger speaks while Ray is imported, so `compat` would silence it too late.
            source = source.replace('getLogger("ray.widgets")', "")
        assert not re.search(r"""["']ray\.\w|__internal_head__""", source), file


def test_the_cluster_s_scripts_use_only_variables_that_are_documented_or_checked():
    used = set().union(*map(variables_in, (ROOT / "cluster").glob("*.sh")))
    assert used and used <= DOCUMENTED_VARIABLES | compat.LITERALS.keys()
