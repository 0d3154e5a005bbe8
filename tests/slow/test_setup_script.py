"""`cluster/setup.sh` with the real pip, on a checkout that is small and has one dependency."""

import os
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest
from support import ROOT

pytestmark = pytest.mark.slow

PYPROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
BACKEND = """
import shutil

def build_wheel(folder, *_):
    shutil.copy(wheel := "tunekit-1-py3-none-any.whl", folder)
    return wheel
"""


def write_wheel(folder, name, version, fields=""):
    info = f"{name}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{fields}"
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", f"print({version})")
        wheel.writestr(f"{info}/METADATA", metadata)
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")


def test_it_completes_what_was_cut_off_and_a_worker_gets_the_head_s_versions(tmp_path):
    checkout, wheels, environment = (tmp_path / n for n in ("tunekit", "wheels", "tunekit-env"))
    shutil.copytree(ROOT / "cluster", checkout / "cluster")
    (checkout / "pyproject.toml").write_text(PYPROJECT)
    (checkout / "backend.py").write_text(BACKEND)
    write_wheel(checkout, "tunekit", 1, "Provides-Extra: cluster\nRequires-Dist: library\n")
    write_wheel(wheels, "library", 1)
    (tmp_path / ".bashrc").write_text("alias unended=line")
    env = {"HOME": tmp_path, "PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
    env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": wheels, "PIP_CONFIG_FILE": os.devnull}

    def version_after_setup(role):
        subprocess.run(["bash", checkout / "cluster/setup.sh", role], env=env, check=True)
        command = "source ~/.bashrc; python -c 'import library'"
        return subprocess.check_output(["bash", "-c", command], env=env, text=True).strip()

    venv.create(environment, symlinks=True)  # This much is there before pip is.
    assert version_after_setup("head") == "1"

    [packages] = environment.glob("lib/*/site-packages")
    for name in ("library.py", "library-1.dist-info/INSTALLER", "library-1.dist-info/RECORD"):
        (packages / name).unlink()
    (packages / "~unekit-1.dist-info").mkdir()
    write_wheel(wheels, "library", 2)
    assert version_after_setup("worker") == "1"
    assert not list(packages.glob("~*"))
    assert (tmp_path / ".bashrc").read_text().count("tunekit-env") == 1
