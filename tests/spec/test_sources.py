"""Which files count as a spec's code, and which edits of them count."""

from pathlib import Path

import pytest
from support import own_spec

from tunekit.driver.changes import CodeSnapshot
from tunekit.driver.sources import source_files
from tunekit.driver.specs import read_spec
from tunekit.ledger.events import SearchOpened

MINE = own_spec("") | {"task": "mine.py:f"}


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def found(spec, overrides=()):
    files = source_files(read_spec(spec, overrides))
    return {str(file.path.relative_to(Path.cwd())) for file in files}


@pytest.mark.parametrize(
    ("source", "others"),
    [
        ("import os, numpy, tunekit, missing", {}),
        ("def f(p):\n import a", {"a.py": "from b import c", "b.py": "import a"}),
        ("import p.m", {"p/__init__.py": "", "p/m.py": "from . import n", "p/n.py": ""}),
        ("from p.q import m", {"p/q/m.py": "from ..n import x", "p/n.py": ""}),
        ("from p import *", {"p/__init__.py": "__all__ = ['m']", "p/m.py": ""}),
        (
            "run([python, 'train.py'])",
            {"train.py": "if __name__ == '__main__': import a", "a.py": ""},
        ),
        (
            "system(f'bash {here}/go.sh')",
            {"go.sh": "python s/t.py", "s/t.py": "import u", "s/u.py": ""},
        ),
        ("run([python, here / 's' / 't.py'])", {"s/t.py": ""}),
        ("run([python, '-m', 'p.t'])", {"p/t.py": ""}),
        ("sys.path.append(str(here / 'src'))\nimport a", {"src/a.py": ""}),
        ("import_module('nets.' + p['net'])", {"nets/x.py": ""}),
        ("import_module('a')", {"a.py": ""}),
        ("import_module(f'nets.{p[0]}')", {"nets/x.py": ""}),
        ("'''See other.py.'''\nif __name__ == '__main__': import other", {}),
        ("def broken(:", {}),
    ],
)
def test_what_the_trainer_imports_or_runs_counts_and_nothing_else(source, others):
    write({"mine.py": source, "other.py": "", "nets/other.py": ""} | others)
    assert found(MINE) == {"mine.py", *others}


def test_dotted_names_python_path_and_parts_are_followed():
    write({"p/__init__.py": "", "p/m.py": "import far", "lib/far.py": "", "loss.py": "import p"})
    overrides = ["task=p.m:f", "runtime.env.PYTHONPATH=lib"]
    assert found(MINE, overrides) == {"p/__init__.py", "p/m.py", "lib/far.py"}
    assert found({"task": "classification"}, ["space.loss=loss.py:Loss"]) == {
        "loss.py",
        "p/__init__.py",
    }
    assert found("quickstart") == set()


@pytest.mark.parametrize(
    ("edited", "counts"),
    [
        ('def g( a ):\n\n  """Adds."""\n  # One.\n  return (a +\n 1, "x")\n', False),
        ("def g(a): return a + 1, 'x'\nif __name__ == '__main__': search(trials=9)", False),
        ("def g(a): return a + 1.0, 'x'", True),
        ("def g(a): return a - 1, 'x'", True),
        ("def g(a): return a + 1, 'x '", True),
        ("import other\ndef g(a): return a + 1, 'x'", True),
    ],
)
def test_only_an_edit_of_what_the_code_does_counts(edited, counts):
    write({"mine.py": "import a", "a.py": "def g(a): return a + 1, 'x'", "other.py": ""})
    before = CodeSnapshot(read_spec(MINE))
    fields = {"format": 3, "search_id": "", "spec": {}, "epochs": 1, "fingerprint": None}
    opened = SearchOpened(**fields, code=before.digests())
    write({"a.py": edited})
    expected = [str(Path("a.py").resolve())] if counts else []
    assert before.edited() == CodeSnapshot(read_spec(MINE)).changed_since(opened) == expected
