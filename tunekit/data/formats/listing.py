"""What readers give."""

from collections.abc import Sequence

import pyarrow as pa

from tunekit.data.files import printable
from tunekit.data.formats.tree import folder_of
from tunekit.data.splits import group_finder


def base_table(names: Sequence[str], splits: Sequence[str | None], group: str | None) -> pa.Table:
    """The columns `name`, `split` and `group`."""
    names = list(map(printable, names))
    find = folder_of if group == "folder" else group_finder(group) if group else lambda _: None
    columns = {"name": names, "split": splits, "group": list(map(find, names))}
    return pa.table(columns, pa.schema(dict.fromkeys(columns, pa.string())))
