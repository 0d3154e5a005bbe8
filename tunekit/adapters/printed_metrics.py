"""Finds metrics in what a program prints: plain lines, JSON, and progress bars that are redrawn."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from tunekit.adapters.recording import NeverScored, TrialError
from tunekit.contract import Metrics
from tunekit.goal import Goal
from tunekit.spec.space import flatten

_ESCAPE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\))|\x08")
_CURSOR_UP = "\x1b[A"
"""tqdm ends each version of a bar below another with this."""
_VERSION_OF_A_LINE = re.compile(r"\r*([^\r\n]*)(\r*\n)?")
_NUMBER = r"\d+/\d+(?!\.?\d)|[-+]?(?:(?:\d+(?:,\d+)*(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|(?:nan|inf)\b)"
_VALUE = rf"""["']?[ \t]*[:=][ \t]*["']?(?:[\w.]+\(\[?)?(?i:({_NUMBER}))"""
"""It matches what follows a name, as in `: 0.5`, `': '0.5`, `=tensor(0.5` and `: 45/50`."""
_NOT_WITHIN_A_NAME = r"(?<![\w/.@-])"
_PAIR = re.compile(rf"{_NOT_WITHIN_A_NAME}([^\W\d][\w/.@-]{{0,99}}){_VALUE}")
_SPLIT = re.compile(r"(?i)(?<![\w/.-])(train|val|eval|test)(?:ing|id|idation|uation)?(?![\w/.=-])")
_BAR = re.compile(r"\d+%\||\d\s*(it/s|s/it)|[━█]|\[=*>?\.*\] - ")
_COUNTER = re.compile(r"(?<!\d)(\d{1,12})/(\d{1,12})\b")
_EPOCH = re.compile(r"(?i)\bepoch\W{0,3}(\d+)(/\d+)?")
_COUNTS = re.compile(r"(?i)epoch|step|iter|batch")


def without_escapes(text: str) -> str:
    """Return `text` without the codes for colours and for the cursor."""
    return _ESCAPE.sub("", text)


def names_in(text: str) -> list[str]:
    """Return each name that is followed by a number, once."""
    return list(dict.fromkeys(name for name, _ in _PAIR.findall(without_escapes(text))))


@dataclass(frozen=True)
class _Progress:
    """How far a line says that the program has come. What it does not say is None."""

    epoch: str | None
    done: int | None
    total: int | None

    @classmethod
    def of(cls, line: str) -> "_Progress":
        epoch = _EPOCH.search(line)
        counter = _COUNTER.search(_EPOCH.sub("", line))
        done, total = map(int, counter.groups()) if counter else (None, None)
        return cls(epoch and epoch[1], done, total)

    def is_in_another_epoch(self, earlier: "_Progress") -> bool:
        return bool(self.epoch and earlier.epoch and self.epoch != earlier.epoch)

    def is_another_bar(self, earlier: "_Progress") -> bool:
        if self.done is None or earlier.done is None:
            return earlier.total is not None and earlier.done == earlier.total
        return self.total != earlier.total or self.done < earlier.done


class _EpochBar:
    """Follows a bar that counts epochs. Its counter tells of those whose score did not change."""

    def __init__(self, metric: str) -> None:
        self._metric = metric
        self._shown: Metrics = {}
        self._reports = self._done = 0
        self._lead = 0
        """It is 1 if a score shows before the counter has counted its epoch."""

    def update(self, metrics: Metrics, done: int) -> Iterator[Metrics]:
        """Take a version of the bar, and yield a report for each epoch that is new."""
        if not self._shown:
            self._lead = 1 if done == 0 else 0
        is_new = metrics[self._metric] != self._shown.get(self._metric)
        self._done = done
        yield from self._repeated(done if self._lead and not is_new else done + self._lead - 1)
        if is_new:
            self._shown = metrics
            self._reports += 1
            yield metrics

    def finish(self) -> Iterator[Metrics]:
        """Yield the reports of the last epochs, if the score has stayed the same in those."""
        return self._repeated(self._done)

    def _repeated(self, until: int) -> Iterator[Metrics]:
        while self._shown and self._reports < until:
            self._reports += 1
            yield self._shown


class _Joiner:
    """Makes one report of the score and the goal's other metrics, which may be on other lines."""

    def __init__(self, goal: Goal) -> None:
        self._score, *self._names = goal.metrics
        self._waiting: Metrics | None = None
        self._others: Metrics = {}
        self._printed_later: set[str] = set()
        """These follow the score, so each report waits for a new value of them."""

    def add(self, metrics: Metrics) -> Iterator[Metrics]:
        """Take a line's metrics, and yield the report if that makes it whole."""
        if self._score in metrics:
            self._waiting = metrics
        elif self._waiting is not None:
            self._printed_later.update(metrics)
        self._others |= {name: metrics[name] for name in self._names if name in metrics}
        if self._waiting is not None and self._others.keys() >= set(self._names):
            report, self._waiting = self._others | self._waiting, None
            self._others = {k: v for k, v in self._others.items() if k not in self._printed_later}
            yield report

    def missing(self) -> str:
        lacking = [name for name in self._names if name not in self._others]
        return lacking[0] if self._waiting and lacking else self._score


class MetricReader:
    """Turns a program's output into reports.

    Each plain line that has the goal's metric is one. A progress bar is one too, with the values
    that it showed last. But a bar that counts the `epochs` themselves reports for each of them, and
    bars are passed over once a plain line has had the metric, since they would repeat it.

    Args:
        pattern: A regular expression that takes the place of the usual forms. Its named groups are
            metrics, and its first other group is the goal's.
    """

    def __init__(self, goal: Goal, epochs: int, pattern: str | None = None) -> None:
        self._goal = goal
        self._epochs = epochs
        self._pattern = re.compile(pattern) if pattern else None
        self._by_name = {
            name: re.compile(_NOT_WITHIN_A_NAME + re.escape(name) + _VALUE) for name in goal.metrics
        }
        self._bar: tuple[Metrics, _Progress] | None = None
        """The metrics of the latest bar are held here for as long as it may be redrawn."""
        self._has_plain_lines = self._has_nested_bars = False
        self._last_line = ""
        self._epoch_bar = _EpochBar(goal.metric)
        self._split: str | None = None
        self._joiner = _Joiner(goal)

    def read(self, text: str) -> Iterator[Metrics]:
        """Yield the reports that `text` completes. It ends with a line, or with a redrawing."""
        self._has_nested_bars |= _CURSOR_UP in text
        if not (self._bar or self._pattern or self._may_have_metrics(text)):
            return
        for raw, newline in _VERSION_OF_A_LINE.findall(text):
            if line := without_escapes(raw).strip():
                for metrics in self._read_line(line, bool(newline), _CURSOR_UP in raw):
                    yield from self._joiner.add(metrics)

    def finish(self) -> Iterator[Metrics]:
        """Yield the report of a bar that the program has left standing."""
        repeated = () if self._has_plain_lines else self._epoch_bar.finish()
        for metrics in [*self._take_bar(), *repeated]:
            yield from self._joiner.add(metrics)

    def missing(self) -> str:
        """Return the metric for lack of which there has been no report."""
        return self._joiner.missing()

    def _read_line(self, line: str, is_ended: bool, is_nested: bool) -> Iterator[Metrics]:
        metrics = self._metrics_in(line)
        if not (metrics or self._bar):
            return
        progress, has_score = _Progress.of(line), self._goal.metric in metrics
        is_plain = is_ended and not _BAR.search(line)
        if self._bar and (has_score or not is_nested):
            earlier = self._bar[1]
            may_be_next = not (is_plain and has_score) and progress.is_another_bar(earlier)
            if may_be_next or progress.is_in_another_epoch(earlier):
                yield from self._take_bar()
        if not has_score:
            yield metrics
        elif is_plain:
            self._has_plain_lines, self._bar = True, None
            is_from_another_rank = progress.epoch and line == self._last_line
            self._last_line = line
            yield from () if is_from_another_rank else [metrics]
        elif self._has_plain_lines:
            return
        elif progress.total == self._epochs and not progress.epoch:
            yield from self._epoch_bar.update(metrics, progress.done or 0)
        else:
            self._bar = metrics, progress
            if is_ended and not self._has_nested_bars:
                yield from self._take_bar()

    def _take_bar(self) -> Iterator[Metrics]:
        if bar := self._bar:
            self._bar = None
            yield bar[0]

    def _may_have_metrics(self, text: str) -> bool:
        return any(name.rpartition(".")[2] in text for name in self._by_name)

    def _metrics_in(self, line: str) -> Metrics:
        """Return all the metrics of a line that has one of the goal's, or else none."""
        if self._pattern:
            return self._matched_in(self._pattern, line)
        if not self._may_have_metrics(line):
            return {}
        if (metrics := _json_metrics(line)).keys() & self._by_name.keys():
            return metrics
        wanted: Metrics = {}
        for name, expression in self._by_name.items():
            for found in expression.finditer(line):
                wanted.setdefault(name, _number(name, found[1]))  # A later one may be the best yet.
                if name == self._goal.metric:
                    self._refuse_two_splits(line[: found.start()])
        return (_side_metrics(line) | wanted) if wanted else {}

    def _matched_in(self, pattern: re.Pattern[str], line: str) -> Metrics:
        if not (found := pattern.search(line)):
            return {}
        texts = found.groupdict()
        unnamed = sorted(set(range(1, pattern.groups + 1)) - set(pattern.groupindex.values()))
        if unnamed:
            texts.setdefault(self._goal.metric, found[unnamed[0]])
        return {name: _number(name, text) for name, text in texts.items() if text is not None}

    def _refuse_two_splits(self, before: str) -> None:
        """Raise if the score has been printed after `train` and now follows `val`, or the like."""
        metric = self._goal.metric
        if (splits := _SPLIT.findall(before)) and not _SPLIT.search(re.sub("[_/.-]", " ", metric)):
            self._split = self._split or splits[-1]
            if splits[-1].lower() != self._split.lower():
                split = splits[-1] if self._split.lower() == "train" else self._split
                raise NeverScored(
                    f"the command prints '{metric}' after both '{self._split}' and '{splits[-1]}'. "
                    f"Say which counts, with a longer search.metric or with a search.pattern such "
                    f"as '{split}.*?{metric}\\W+([\\d.]+)'"
                )


def _json_metrics(line: str) -> Metrics:
    with suppress(ValueError, RecursionError, OverflowError):
        if line.startswith("{"):
            values = flatten(json.loads(line)).items()
            return {name: float(value) for name, value in values if type(value) in (int, float)}
    return {}


def _side_metrics(line: str) -> Metrics:
    """Return the pairs of a line, without any whose name comes twice or whose number is unclear."""
    pairs, metrics = _PAIR.findall(re.sub(r"\d+%\|", "|", line)), {}
    names = [name for name, _ in pairs]
    for name, text in pairs[:100]:
        with suppress(TrialError):
            if names.count(name) == 1:
                metrics[name] = _number(
                    name, text.partition("/")[0] if _COUNTS.match(name) else text
                )
    return metrics


def _number(name: str, text: str) -> float:
    """Read a number such as `1e-3`, `1,234.5`, `98%` or `9800/10000`, which is 0.98."""
    number, slash, divisor = text.strip().removesuffix("%").partition("/")
    if re.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?", number):
        number = number.replace(",", "")
    try:
        return float(number) / float(divisor) if slash else float(number)
    except (ValueError, ZeroDivisionError):
        hint = "; print it with a decimal point" if "," in number else ""
        raise TrialError(f"'{name}' should be a number, not '{text[:50]}'{hint}") from None
