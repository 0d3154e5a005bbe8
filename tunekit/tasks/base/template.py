"""The parts of a written spec that are alike for all tasks."""

import json
from collections.abc import Iterable, Mapping

from tunekit.spec.sections import SplitSettings


def as_comments(facts: Mapping[str, str], headings: Iterable[str]) -> str:
    return "\n".join(f"# {heading}: {_one_line(facts[heading])}" for heading in headings)


def data_section(
    data: SplitSettings, path: str | None, has_test: bool, group: str, things: str = "images"
) -> str:
    """`group` is an example of that key, with its comment."""
    given = data.model_dump(exclude_defaults=True, exclude={"path"})
    lines = [f"path: {json.dumps(path, ensure_ascii=False)}  # absolute, or relative to this file"]
    if path is None:
        lines = [f"# path: {things}  # without it, the search runs on a built-in sample"]
    lines += [f"{key}: {json.dumps(value)}" for key, value in given.items()]
    if not has_test:
        lines.append(
            f"# test_fraction: 0.1  # holds out {things} on which only the winner is scored"
        )
    if "group" not in given:
        lines.append(f"# group: {group} to keep on one side of a split")
    return "\n".join(f"  {line}" for line in lines)


def epoch_size_line(train: int, most: int) -> str:
    line = f"  epoch_size: {most}  # of {train:,}, so poor trials stop soon\n"
    return line if train > 2 * most else ""


def _one_line(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)
