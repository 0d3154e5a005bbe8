"""Lengths of time as people write them: `90s`, `30m`, `1h30m`, `2 days`."""

import re

_SPELLINGS = {
    1: "s sec secs second seconds",
    60: "m min mins minute minutes",
    3600: "h hr hrs hour hours",
    86400: "d day days",
}
_SECONDS = {word: seconds for seconds, words in _SPELLINGS.items() for word in words.split()}
_PART = re.compile(r"(\d{1,9}(?:\.\d{1,9})?) *([a-z]+) *")


def parse_duration(value: object) -> object:
    """Return the seconds in a text with units, and any other type of value as it is."""
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    parts = _PART.findall(text)
    if not parts or _PART.sub("", text) or any(unit not in _SECONDS for _, unit in parts):
        raise ValueError(f"should be a time such as 90s, 30m or 1h30m, not {value[:40]!r}")
    return sum(float(number) * _SECONDS[unit] for number, unit in parts)


def format_duration(seconds: float) -> str:
    """Return `seconds` as a text such as "1h30m", to the nearest second."""
    minutes, rest = divmod(max(0, round(seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    parts = (hours, "h"), (minutes, "m"), (rest, "s")
    return "".join(f"{count}{unit}" for count, unit in parts if count) or "0s"
