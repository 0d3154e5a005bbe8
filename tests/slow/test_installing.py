import json
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from support import ROOT

pytestmark = pytest.mark.slow
NO_DOWNLOADS = "--quiet", "--no-index", "--no-deps", "--no-build-isolation"


def call(*command):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE).stdout


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_copy_runs_the_quickstart(route, tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "runs", "mlruns", "*.db"))
    if route == "wheel":
        call(sys.executable, "-m", "pip", "wheel", *NO_DOWNLOADS, source)
        [target] = Path().glob("*.whl")
    else:
        git = "git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.org"
        for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "All"]):
            call(*git, *step)
        target = f"git+{source.as_uri()}"
    venv.create("env", with_pip=True)
    # The dependencies are borrowed. A folder named this way does not bring the checkout with it.
    [packages] = Path("env/lib").glob("*/site-packages")
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
    call("env/bin/pip", "install", *NO_DOWNLOADS, "--ignore-installed", target)
    shutil.rmtree(source)
    found = call("env/bin/python", "-c", "import tunekit; print(tunekit.__file__)").decode()
    assert found.startswith(str(tmp_path))
    result = json.loads(call("env/bin/tunekit", "search", "quickstart", "--json"))
    assert result["best"]["value"] > 0.9
