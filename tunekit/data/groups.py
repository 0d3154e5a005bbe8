"""`data.group` as a regular expression, which finds a patient or a video in each image's path."""

import re
from collections.abc import Callable

from tunekit.errors import UserError

_FORMS = r"Without a table it is 'folder', or a regular expression such as 'patient(\d+)'"


def group_finder(group: str) -> Callable[[str], str]:
    try:
        pattern = re.compile(group)
    except re.error as error:
        raise UserError(f"data.group: '{group}' is not a regular expression: {error}") from None
    if group == re.escape(group):
        raise UserError(f"data.group: '{group}' would put every image in one group. {_FORMS}")

    def find(name: str) -> str:
        if match := pattern.search(name):
            return match[1 if pattern.groups else 0]
        raise UserError(
            f"data.group: '{group}' does not match {name}. "
            f"{_FORMS} that finds the group in each path"
        )

    return find
