"""Read checkpoints that other code saved, and load a trunk from them.

The trunk is found under whatever wrappers and prefixes it was saved with. Reading never runs code.
"""

import math
import pickle
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from tunekit.data.files import some

_SKIPPED_TYPES = [
    *("argparse.Namespace", "types.SimpleNamespace", "datetime.datetime"),
    *("numpy.dtype", "numpy.ndarray"),
    *(f"numpy.{core}.multiarray.scalar" for core in ("core", "_core")),
    *(f"numpy.{core}.multiarray._reconstruct" for core in ("core", "_core")),
    *(f"pathlib{inner}.{os}Path" for inner in ("", "._local") for os in ("Posix", "Windows")),
]
"""What training scripts save beside the weights: their arguments, scores and random states."""

_MOST_ENTRIES, _MOST_CHARACTERS = 1_000_000, 100_000_000


Tensors = dict[str, Tensor]

_MOST_MISMATCHES = 1 / 4
"""The share of the weight matrices that may have another shape than the trunk's.

A stem for other channels is one such matrix, and another architecture has many.
"""


class UnusableCheckpoint(Exception):
    """A checkpoint cannot be read safely, or does not fit the model."""


class _Placeholder:
    """What is built in the place of each object of a skipped type."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass


def saved_tensors(file: Path) -> dict[str, Tensor]:
    """Return all tensors in `file` by their dotted names.

    Wrappers such as `state_dict` or `model` become prefixes like any other.
    """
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
    placeholders = torch.serialization.safe_globals(
        [(_Placeholder, name) for name in _SKIPPED_TYPES]
    )
    with placeholders, warnings.catch_warnings(action="ignore"):
        return torch.load(file, map_location="cpu", weights_only=True)


def _tensors(saved: Any) -> Iterator[tuple[str, Tensor]]:
    """Yield the named tensors, up to a limit.

    Dicts can share or hold one another, so a small file can have any number of names.
    """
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


@dataclass(frozen=True)
class Match:
    """How a checkpoint's tensors under `prefix` fit a trunk. `str` says that to the user."""

    prefix: str
    loaded: int
    missing: list[str]
    """The trunk's tensors that the file lacks, or has in another shape."""
    unused: int
    surplus: list[str]
    """The unused tensors that lie within the trunk's modules, as those of a deeper model do."""
    alternatives: list[str]
    """Other prefixes that match as well, such as that of a momentum encoder."""

    def __str__(self) -> str:
        under = f" under '{self.prefix}'" if self.prefix else ""
        total = self.loaded + len(self.missing)
        text = f"{self.loaded} of the trunk's {total} tensors match{under}"
        if self.unused:
            text += f", and {self.unused} in the file are not used"
        if self.missing:
            text += f". These keep their random start: {some(self.missing)}"
        if self.surplus:
            text += f". Is space.backbone right? It has no place for {some(self.surplus, 3)}"
        if self.alternatives:
            others = some([f"'{prefix}'" for prefix in self.alternatives])
            text += f". checkpoint_prefix could choose {others} instead"
        return text


def load_encoder(trunk: nn.Module, file: str, prefix: str | None = None) -> Match:
    """Load the tensors under the prefix that matches most, or the first that contains `prefix`."""
    saved = _without_counters(saved_tensors(Path(file)))
    wanted = _without_counters(trunk.state_dict())
    named = _by_prefix(trunk, saved, prefix or "")
    fitting = {
        start: {name: t for name, t in found.items() if t.shape == wanted[name].shape}
        for start, found in named.items()
    }
    matches = {start: found for start, found in fitting.items() if _matrices(found)}
    if not matches:
        under = f" under '{prefix}'" if prefix else ""
        raise UnusableCheckpoint(
            f"nothing in {file}{under} matches the trunk by name and shape. The file has "
            f"{some(list(saved), 3) or 'no tensors'}; the trunk has {some(list(wanted), 3)}"
        )
    best = max(matches, key=lambda name: len(matches[name]))
    found = matches.pop(best)
    mismatches = [name for name in _matrices(named[best]) if name not in found]
    if len(mismatches) > _MOST_MISMATCHES * len(_matrices(named[best])):
        raise UnusableCheckpoint(
            f"{file} is of another architecture, in which {some(mismatches, 3)} have other shapes; "
            "name that as space.backbone"
        )
    trunk.load_state_dict(found, strict=False)
    stages = tuple(f"{best}{name}." for name, _ in trunk.named_children() if _is_in(name, wanted))
    inside = [key.removeprefix(best) for key in saved if key.startswith(stages)]
    return Match(
        prefix=best,
        loaded=len(found),
        missing=[name for name in wanted if name not in found],
        unused=len(saved) - len(found),
        surplus=[name for name in inside if name not in wanted],
        alternatives=[name for name, others in matches.items() if len(others) == len(found)],
    )


def _by_prefix(trunk: nn.Module, saved: Tensors, part: str) -> dict[str, Tensors]:
    """Return, for each prefix that contains `part`, its tensors that the trunk has names for."""
    names = {name: name for name in _without_counters(trunk.state_dict())}
    # `nn.Sequential(*model.children())`, the usual way to cut a head off, numbers the children.
    for number, (child, module) in enumerate(trunk.named_children()):
        for name in _without_counters(module.state_dict()):
            names.setdefault(f"{number}.{name}", f"{child}.{name}")
    found: dict[str, Tensors] = defaultdict(dict)
    for key, tensor in saved.items():
        for start in [0, *(place + 1 for place, letter in enumerate(key) if letter == ".")]:
            if key[start:] in names and part in key[:start]:
                name = names[key[start:]]
                fitted = _on_grid_of(trunk, tensor) if name == "pos_embed" else tensor
                found[key[:start]][name] = fitted
    return found


def _without_counters(tensors: Tensors) -> Tensors:
    return {name: tensor for name, tensor in tensors.items() if "num_batches_tracked" not in name}


def _matrices(tensors: Tensors) -> list[str]:
    """Return the names of the matrices. A norm or a bias can have the right length by chance."""
    return [name for name, tensor in tensors.items() if tensor.ndim > 1]


def _is_in(child: str, tensors: Tensors) -> bool:
    return any(name.startswith(f"{child}.") for name in tensors)


def _on_grid_of(trunk: Any, positions: Tensor) -> Tensor:
    """Return a vision transformer's position embedding, resampled for the trunk's image size."""
    from timm.layers import resample_abs_pos_embed  # Reading tensors alone needs no timm.

    with suppress(AttributeError, RuntimeError, ValueError):  # It then counts as not matching.
        grid = trunk.patch_embed.grid_size
        tokens = trunk.pos_embed.shape[1] - math.prod(grid)
        return resample_abs_pos_embed(positions, list(grid), num_prefix_tokens=tokens)
    return positions
