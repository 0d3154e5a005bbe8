import random

import pytest

from tunekit.adapters.printed_metrics import MetricReader
from tunekit.adapters.recording import TrialError
from tunekit.goal import Constraint, Goal


def reports(text, metric="acc", pattern=None, **goal):
    reader = MetricReader(Goal(metric, "max", **goal), epochs=3, pattern=pattern)
    return [*reader.read(text), *reader.finish()]


def scores(text, metric="acc", **options):
    return [report[metric] for report in reports(text, metric, **options)]


def bar(done, total, postfix="", label=""):
    return f"\r{label}{100 * done // total}%|###| {done}/{total} [00:01<00:00, 9.1it/s{postfix}]"


@pytest.mark.parametrize(
    "line",
    [
        "acc: 0.5",
        "epoch=1 acc=5e-1, loss = 3.",
        "acc: .5\r",
        "acc: 0.5/0.9, best acc: 0.9",
        '{"epoch": 1, "acc": 0.5, "note": "acc: 9"}',
        "{'loss': '0.1', 'acc': '0.5'}",
        "acc=tensor(0.5000, device='cuda:0')",
        "{'acc': np.float64(0.5)}",
        "Test set: loss: 0.04, acc: 5000/10000 (50%)",
        "\x1b[1;32macc\x1b[0m: \x1b[1m0.5\x1b[0m",
        "[12:30:01][INFO] - best_acc: 0.9 acc@5: 1 train/acc: 1 acc: 0.5%",
    ],
)
def test_the_usual_ways_to_print_a_metric(line):
    assert scores(f"{line}\n") == [0.5]


def test_other_metrics_come_along_and_names_may_have_spaces_or_levels():
    assert reports("epoch: 2/9 loss: 1,234.5 acc: 1\n") == [{"epoch": 2, "loss": 1234.5, "acc": 1}]
    assert scores("train acc: 1 val acc: 0.5\n", "val acc") == [0.5]
    assert scores('{"train": {"acc": 1}, "val": {"acc": 0.5}}\n', "val.acc") == [0.5]
    assert scores("acc: info\naccuracy: 3\nacc 4\n") == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train acc: 1, val acc: 0.5\n", "after both 'train' and 'val'"),
        ("train loss: 1 acc: 1\nval loss: 2 acc: 0.5\n", "after both 'train' and 'val'"),
        ("val acc: 0.5 | train acc: 1\n", "such as 'val"),
        ("acc: 0,5\n", "decimal point"),
    ],
)
def test_what_is_ambiguous_is_refused(text, message):
    with pytest.raises(TrialError, match=message):
        reports(text)


def test_a_pattern_reads_other_forms():
    text = "train 0.9 of 7\nval 0.5 of 3\n"
    assert reports(text, pattern=r"^val (\S+) of (?P<n>\d+)") == [{"acc": 0.5, "n": 3}]


def epoch_bars(end):
    return "".join(
        "".join(bar(n, 5, f", acc={epoch + n / 10}") for n in range(6)) + end for epoch in (1, 2)
    )


@pytest.mark.parametrize(
    "text",
    [
        epoch_bars("\n"),
        epoch_bars("\r      \r"),
        "".join(bar(n, 3, f", acc={acc}") for n, acc in [(0, 1.5), (1, 1.5), (1, 2.5), (2, 2.5)]),
        "\repoch 1 acc=1.0\repoch 1 acc=1.5\repoch 2 acc=2.5\n",
        "\racc=1.0\racc=1.5\n\racc=2.0\racc=2.5\n",
        f"{bar(5, 5, ', acc=1.5')}\r   \racc: 1.5\n{bar(5, 5, ', acc=9')}\nacc: 2.5\n",
        "epoch 1 acc: 1.5\nepoch 1 acc: 1.5\nepoch 2 acc: 2.5\nepoch 2 acc: 2.5\n",
    ],
    ids=["left", "cleared", "of epochs", "by epoch", "by hand", "and lines", "two ranks"],
)
def test_a_progress_bar_gives_one_report_an_epoch(text):
    assert scores(text) == [1.5, 2.5]


@pytest.mark.parametrize("lead", [0, 1], ids=["counts first", "scores first"])
@pytest.mark.parametrize("values", [[1, 2, 3], [1, 2, 2], [1, 1, 2], [1, 1, 1]])
def test_a_bar_of_epochs_reports_each_even_if_its_score_stays_the_same(values, lead):
    versions = []
    for done, value in enumerate(values):
        before = [(done + 1, values[done - 1])] if done else []
        versions += [(done, value), (done + 1, value)] if lead else [*before, (done + 1, value)]
    text = "".join(bar(done, 3, f", acc={value}", "Training: ") for done, value in versions)
    found = reports(f"{text}\n")
    assert found == [{"acc": value} for value in values]


def test_a_bar_that_shows_the_last_epoch_s_value_above_another_bar_is_not_taken_for_news():
    text, shown = "", ""
    for epoch in range(3):
        text += "".join(bar(n, 5, shown, f"Epoch {epoch}: ") for n in range(6))
        text += "".join(f"\n{bar(n, 2, label='Validation: ')}\x1b[A" for n in range(3))
        shown = f", acc={epoch}"
        text += bar(5, 5, shown, f"Epoch {epoch}: ")
    assert scores(f"{text}\n") == [0, 1, 2]


def test_a_constraint_s_metric_may_be_printed_on_another_line():
    limit = {"constraints": (Constraint.parse("size <= 9"),)}
    assert reports("size: 1\nacc: 1\nacc: 2\n", **limit)[1] == {"acc": 2, "size": 1}
    assert reports("acc: 1\nsize: 1\nacc: 2\nsize: 2\n", **limit)[1] == {"acc": 2, "size": 2}


def test_any_output_gives_numbers_or_a_clear_error():
    rng = random.Random(0)
    pieces = ["acc", ":", "=", " ", "\n", "\r", "1", "0", ".", ",", "/", "e", "-", "{", "}", '"']
    pieces += ["\x1b[A", "%|", "epoch ", "nan", "train ", "9" * 400, "\x1b]"]
    found = 0
    for _ in range(3000):
        try:
            values = scores(
                "".join(rng.choices(pieces, k=30)) + "acc=" + "".join(rng.choices(pieces))
            )
        except TrialError as error:
            assert "'acc'" in str(error)
        else:
            assert all(isinstance(value, float) for value in values)
            found += len(values)
    assert found > 300
