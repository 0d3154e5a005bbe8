"""The tensors in a checkpoint that someone else's code saved. Reading it never runs code."""

import pickle
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

_PASSED_OVER = [
    *("argparse.Namespace", "types.SimpleNamespace", "datetime.datetime"),
    *("numpy.dtype", "numpy.ndarray"),
    *(f"numpy.{core}.multiarray.scalar" for core in ("core", "_core")),
    *(f"numpy.{core}.multiarray._reconstruct" for core in ("core", "_core")),
    *(f"pathlib{inner}.{os}Path" for inner in ("", "._local") for os in ("Posix", "Windows")),
]
"""What training scripts save beside the weights: their arguments, scores and random states."""

_MOST_ENTRIES, _MOST_CHARACTERS = 1_000_000, 100_000_000


class UnusableCheckpoint(Exception):
    pass


class _Blank:
    """Is built in the place of each object that is passed over."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass


def saved_tensors(file: Path) -> dict[str, Tensor]:
    """Wrappers such as `state_dict` or `model` become prefixes like any other."""
    try:
        return dict(_tensors(_read(file)))
    except pickle.UnpicklingError as error:
        if named := re.search(r"GLOBAL (\S+)", str(error)):
            raise UnusableCheckpoint(
                f"{file} holds a {named[1]}, and loading that could run code; "
                "save the state_dict alone, with torch.save or as safetensors"
            ) from None
        cause = "it is not what torch.save writes by default"
    except Exception as error:  # Each format has its own errors for a damaged file.
        cause = str(error).partition(". ")[0]
    raise UnusableCheckpoint(f"{file} cannot be read as a checkpoint: {cause}")


def _read(file: Path) -> Any:
    if file.suffix.lower() == ".safetensors":
        return load_file(file)
    blanks = torch.serialization.safe_globals([(_Blank, name) for name in _PASSED_OVER])
    with blanks, warnings.catch_warnings(action="ignore"):
        return torch.load(file, map_location="cpu", weights_only=True)


def _tensors(saved: Any) -> Iterator[tuple[str, Tensor]]:
    """Dicts can share or hold one another, so a small file can have any number of names."""
    characters = 0
    for count, (name, value) in enumerate(_entries(saved), 1):
        characters += len(name)
        if count > _MOST_ENTRIES or characters > _MOST_CHARACTERS:
            raise ValueError(
                f"it is past the limit of {_MOST_ENTRIES:,} names or {_MOST_CHARACTERS:,} "
                "characters in them, with shared dicts expanded; save the state_dict alone"
            )
        if isinstance(value, Tensor):
            yield name, value


def _entries(node: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in node.items() if isinstance(node, Mapping) else []:
        yield f"{prefix}{key}", value
        if isinstance(value, Mapping) and prefix.count(".") < 8:
            yield from _entries(value, f"{prefix}{key}.")
