"""Load a trunk from a checkpoint, under whatever wrappers and prefixes it was saved with."""

import argparse
import math
import pickle
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from timm.layers import resample_abs_pos_embed
from torch import Tensor, nn

from tunekit.data.files import some


class UnusableCheckpoint(Exception):
    pass


@dataclass(frozen=True)
class Match:
    prefix: str
    loaded: int
    missing: list[str]
    """The trunk's tensors that the file lacks, or has in another shape."""
    unused: int
    rivals: list[str]
    """Other prefixes that match as well, such as that of a momentum encoder."""

    def __str__(self) -> str:
        under = f" under '{self.prefix}'" if self.prefix else ""
        total = self.loaded + len(self.missing)
        text = f"{self.loaded} of the trunk's {total} tensors match{under}"
        text += f", and {self.unused} in the file are not used" if self.unused else ""
        text += f". These keep their random start: {some(self.missing)}" if self.missing else ""
        rivals = some([f"'{prefix}'" for prefix in self.rivals])
        return text + (f". checkpoint_prefix could choose {rivals} instead" if rivals else "")


def load_encoder(trunk: nn.Module, file: str, prefix: str | None = None) -> Match:
    """Load the tensors under the prefix that matches most, or the first that contains `prefix`."""
    saved = dict(_tensors(_read(Path(file))))
    wanted = {k: v.shape for k, v in trunk.state_dict().items() if "num_batches_tracked" not in k}
    matches: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in saved.items():
        for start in [0, *(place + 1 for place, letter in enumerate(key) if letter == ".")]:
            name = key[start:]
            if name in wanted and (prefix or "") in key[:start]:
                fitted = _on_grid_of(trunk, tensor) if name == "pos_embed" else tensor
                if fitted.shape == wanted[name]:
                    matches[key[:start]][name] = fitted
    # A norm or a bias can have the right name and length by chance.
    matches = {p: found for p, found in matches.items() if any(t.ndim > 1 for t in found.values())}
    if not matches:
        under = f" under '{prefix}'" if prefix else ""
        raise UnusableCheckpoint(
            f"nothing in {file}{under} matches the trunk by name and shape. The file has "
            f"{some(list(saved), 3) or 'no tensors'}; the trunk has {some(list(wanted), 3)}"
        )
    best = max(matches, key=lambda name: len(matches[name]))
    found = matches.pop(best)
    trunk.load_state_dict(found, strict=False)
    unused = sum("num_batches_tracked" not in key for key in saved) - len(found)
    rivals = [name for name, others in matches.items() if len(others) == len(found)]
    return Match(best, len(found), [key for key in wanted if key not in found], unused, rivals)


def _on_grid_of(trunk: Any, positions: Tensor) -> Tensor:
    """A vision transformer's position embedding, resampled for the trunk's size of image."""
    with suppress(AttributeError, RuntimeError, ValueError):  # It then counts as not matching.
        grid = trunk.patch_embed.grid_size
        tokens = trunk.pos_embed.shape[1] - math.prod(grid)
        return resample_abs_pos_embed(positions, list(grid), num_prefix_tokens=tokens)
    return positions


def _read(file: Path) -> Any:
    try:
        if file.suffix.lower() == ".safetensors":
            return load_file(file)
        # Training scripts often save their arguments beside the weights. That class has no code.
        with torch.serialization.safe_globals([argparse.Namespace]):
            return torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise UnusableCheckpoint(
            f"{file} holds more than tensors and plain values, and loading it could run code; "
            "save the state_dict alone, with torch.save or as safetensors"
        ) from None
    except Exception as error:  # Each format has its own errors for a damaged file.
        raise UnusableCheckpoint(f"{file} cannot be read as a checkpoint: {error}") from None


def _tensors(node: Any, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    """Wrappers such as `state_dict` or `model` become prefixes like any other."""
    for key, value in node.items() if isinstance(node, Mapping) else []:
        if isinstance(value, Tensor):
            yield f"{prefix}{key}", value
        elif prefix.count(".") < 8:
            yield from _tensors(value, f"{prefix}{key}.")
