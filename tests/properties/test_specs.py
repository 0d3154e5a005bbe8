"""Whatever is done to a spec, it gives settings or a message."""

import json
import shutil
from pathlib import Path

import pytest
from hypothesis import strategies as st
from ruamel.yaml import YAML
from support.mutations import WORDS, any_value, changed_tree, mutate

from tunekit.spec.loading import load_spec
from tunekit.spec.reading import built_in_specs, read_document
from tunekit.spec.sections import ResourceSettings, RuntimeSettings, SearchSettings
from tunekit.tasks.registry import SCHEMAS, TASKS

pytestmark = pytest.mark.filterwarnings("ignore")

OWN = """\
task: some.module:objective
data: {path: .}
space:
  x: &x {uniform: [0, 1], step: 0.25, default: 0.5}
  n: {int: [1, 64], log: true}
  kind: {choice: {plain: {}, deep: {rate: *x, sizes: {value: [1, 2]}}}, default: deep}
search:
  objectives: {score: max, seconds: min}
  try_first: [{x: 0.25, kind: {name: deep, rate: 0.5}}]
  time: 1h30m
  warm_start: [earlier]
  storage: runs
runtime: {env: {A: b}, pip: [numpy], working_dir: .}
"""
TEXTS = [OWN, *(file.read_text(encoding="utf-8") for file in built_in_specs().values())]
KNOWN = "choice uniform loguniform int value default name step log auto none grid sgd a.py:b max"
SECTIONS = {"search": SearchSettings, "resources": ResourceSettings, "runtime": RuntimeSettings}


def read(source, overrides=()):
    """Unlike a command, it fetches no data, so a path that becomes a URI leads nowhere."""
    schemas = SCHEMAS
    spec = load_spec(read_document(source, overrides), schemas)
    spec.space.baseline()
    json.dumps(spec.resolved(), allow_nan=False)


def test_a_damaged_file_gives_a_spec_or_a_message(holds):
    def attempt(rng):
        shutil.rmtree("specs", ignore_errors=True)
        Path("specs").mkdir()
        (file := Path("specs/mine.yaml")).write_text(rng.choice([OWN, rng.choice(TEXTS)]))
        mutate(file, rng)
        if not file.is_fifo():  # A spec may come through a pipe, which is waited for.
            read(file)

    read(YAML(typ="safe").load(OWN))
    holds(attempt, 150)


def test_a_changed_tree_gives_a_spec_or_a_message(holds):
    trees = [json.dumps(YAML(typ="safe").load(text)) for text in TEXTS]

    def attempt(rng):
        tree = json.loads(rng.choice([trees[0], rng.choice(trees)]))
        changed = changed_tree(tree, rng, rng.choice([WORDS, KNOWN.split()]))
        read(changed if isinstance(changed, dict) else {"space": changed})

    holds(attempt, 300)


def test_any_value_for_any_setting_gives_a_spec_or_a_message(holds):
    def attempt(rng):
        schema = TASKS[task := rng.choice(list(TASKS))].schema
        models = SECTIONS | {
            "data": schema.data,
            "space": schema.space,
            "training": schema.training,
        }
        key = rng.choice(
            [f"{n}.{key}" for n, model in models.items() for key in model.model_fields]
        )
        value = any_value(rng, rng.choice([WORDS, KNOWN.split()]))
        read({"task": task}, rng.choice([{key: value}, [f"{key}={value}"]]))

    holds(attempt, 400)


def test_any_text_after_a_key_gives_a_spec_or_a_message(holds):
    keys = st.sampled_from(["name", "task", "data.path", "space.lr", "search.time", "runtime.env"])
    pieces = st.lists(st.text(max_size=4) | st.sampled_from([w for w in WORDS if len(w) < 20]))
    typed = st.builds(lambda key, parts: f"{key}={''.join(parts)}", keys, pieces)
    holds(lambda override: read({"task": "classification"}, [override]), 150, typed)


def test_any_name_gives_a_spec_or_a_message(holds):
    holds(lambda rng: read(rng.choice([*WORDS, *built_in_specs()])), 60)
