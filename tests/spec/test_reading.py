from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tunekit.driver.specs import read_spec
from tunekit.errors import SpecError, UserError
from tunekit.spec.reading import MAX_BYTES, built_in_specs, read_document

CLEAN = """\
task: classification
space:
  lr: {loguniform: [0.00001, 0.1], default: 0.001}
  dropout: {uniform: [0, 0.5]}
  label_smoothing: {uniform: [0, 0.5]}
search:
  time: 5400
"""


def read(content, *overrides):
    Path("spec.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_spec("spec.yaml", overrides)


def problems(content, *overrides):
    with pytest.raises(SpecError) as refused:
        read(content, *overrides)
    return [str(problem) for problem in refused.value.problems]


@pytest.mark.parametrize(
    "typed",
    [
        CLEAN.replace("0.00001", "1e-5").replace("0.001", "1E-3"),
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        "---\n# a comment\n" + CLEAN.rstrip(),
        CLEAN.replace("5400", "1h 30m"),
        CLEAN.replace("5400", "90 minutes"),
        CLEAN.replace("dropout: {", "dropout: &half {").replace(
            "g: {uniform: [0, 0.5]}", "g: *half"
        ),
        "x-shared: &shared {time: 1s}\n" + CLEAN + "  <<: *shared\n",
    ],
)
def test_yaml_as_people_type_it(typed):
    assert read(typed).resolved() == read(CLEAN).resolved()


def test_all_mistakes_come_together_with_place_and_hint():
    found = problems(
        "task: classification\n"
        "space:\n"
        "  dropuot: 0.1\n"
        "  lr: {loguniform: [0, 1]}\n"
        "search:\n"
        "  trials: 4\n"
        "  trials: 5\n"
        "  sampler: tpee\n",
        "search.epoch=3",
    )
    assert found[0] == "spec.yaml:3: space.dropuot: unknown setting; did you mean 'dropout'?"
    assert found[1].startswith("spec.yaml:4: space.lr.loguniform: a log range must lie above 0")
    assert found[2] == "spec.yaml:7: search.trials: duplicate key, first given on line 6"
    assert found[3].startswith("spec.yaml:8: search.sampler:") and "mean 'tpe'?" in found[3]
    assert found[4] == "command line: search.epoch: unknown key; did you mean 'epochs'?"
    assert len(found) == 5


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("task=clasification", "did you mean 'classification'?"),
        ("trials=3", "did you mean 'search.trials'?"),
        ("lr=3", "did you mean 'space.lr'?"),
        ("data=photos", "goes after --data"),
        ("search.trials=0", "greater than 0"),
        ("search.trials=true", "should be a number"),
        ("search.trials=2.5", "a whole number"),
        ("search.time=soon", "such as 90s"),
        ("search.metric=acc", "did you mean 'acc1'?"),
        ("search.mode=min", "acc1 is best at its max"),
        ("search.sampler=grid", "a range with a step, for: lr, dropout"),
        ("search.confirm={seeds: 1}", "search.confirm.seeds: should be greater than or equal to 2"),
        ("search.confirm={tops: 1}", "did you mean 'top'"),
        ("search.confirm=3", "keys and values, not 3"),
        ("search=3", "should hold keys and values"),
        ("data.path=nowhere", "nowhere does not exist"),
        ("name=../up", "can name a folder"),
        ("format=2", "install a newer one"),
        ("search.trials", "expected key=value"),
        ("space.lr=[1", "not valid YAML"),
    ],
)
def test_refusals(override, message):
    [problem] = problems(CLEAN, override)
    assert problem.startswith("command line") and message in problem


BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(25)
)
MERGES = "a0: &a0 {}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(30)
)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param(BOMB, "aliases expanded", id="alias bomb"),
        pytest.param(MERGES, "aliases expanded", id="merge bomb"),
        pytest.param("a: &a [*a]", "levels deep", id="cycle"),
        pytest.param("a: " + "[" * 30_000, "levels deep", id="nesting"),
        pytest.param("#" * (MAX_BYTES + 1), "larger than the limit", id="size"),
        ("task: !!python/object/apply:os.getcwd []", "is not supported"),
        ("space:\n\tlr: 1", "spec.yaml:2: a tab"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.encode("utf-16-le"), "not UTF-8"),
        ('data: {path: "a\\0"}', "no character of text"),
        ('name: "\\U99999999"', "not valid YAML"),
        ("", "expected keys and values"),
    ],
)
def test_hostile_and_broken_files(content, message):
    [problem] = problems(content)
    assert message in problem


def test_overrides_replace_and_create():
    spec = read(CLEAN, "space.lr.default=1e-2", "space.dropout=0.3", "tracking.keep=1")
    params = spec.space.params(spec.space.defaults())
    assert (params["lr"], params["dropout"], spec.tracking.keep) == (0.01, 0.3, 1)


def test_paths_start_where_they_were_typed(tmp_path):
    for folder in ("specs/photos", "photos"):
        Path(folder).mkdir(parents=True)
    Path("specs/mine.yaml").write_text("task: classification\ndata: {path: photos}")
    assert read_spec("specs/mine.yaml").data.path == str(tmp_path / "specs/photos")
    assert read_spec("specs/mine.yaml", ["data.path=photos"]).data.path == str(tmp_path / "photos")
    typed = read_spec("specs/mine.yaml", data="photos")
    assert (typed.data.path, typed.name) == (str(tmp_path / "photos"), "mine-photos")


@pytest.mark.parametrize("name", built_in_specs())
def test_a_resolved_spec_reads_as_itself(name):
    resolved = read_spec(name, ["space.teacher=."] if name == "vad_distil" else []).resolved()
    assert read_spec(resolved).resolved() == resolved


def test_an_unknown_spec_gets_a_hint():
    with pytest.raises(UserError, match="did you mean 'quickstart'"):
        read_spec("quikstart")


NAMES = "choice uniform loguniform int value default name step log lr optimizer sgd momentum"
NAMES += " image_size freeze trials time path uri env x"
WORDS = st.sampled_from(NAMES.split())
KEYS = "space space.lr space.optimizer space.x search data runtime name"
TREES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=12,
)


@settings(max_examples=600, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from(["classification", "some.module:objective"]),
    st.sampled_from(KEYS.split()),
    TREES,
)
def test_any_tree_gives_a_spec_or_a_message(task, key, tree):
    try:
        spec = read_spec({"task": task, "search": {"mode": "max"}}, {key: tree})
    except SpecError as error:
        assert all(problem.message for problem in error.problems)
    else:
        assert spec.space.params(spec.space.defaults()).keys() == spec.space.members.keys()


def test_a_colour_on_the_command_line_is_no_comment():
    document = read_document({}, ["data.ignore_index=#9B9B9B"])
    assert document.data["data"]["ignore_index"] == "#9B9B9B"
