"""The pretrained weights that the driver has, for nodes that may have no way to download them."""

import os
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple, Self

from filelock import FileLock

from tunekit.data.cache import cache_folder, digest, lock_for, staged
from tunekit.engine.sync.file_sets import FileClient
from tunekit.environment import is_writable

LOCAL_DIR = "local-dir:"
"""What comes before a folder in the name of a timm model."""
_REPOSITORY = re.compile(r"([\w.-]{1,96})/([\w.-]{1,96})(@.+)?", re.ASCII)
"""A name on Hugging Face's hub, perhaps with a revision."""

Library = Literal["huggingface", "torch"]


class CachedFile(NamedTuple):
    """A file in the cache of a library, on the driver's node."""

    library: Library
    name: Path
    """Its path within that cache."""
    source: str
    size: int
    revision: str | None
    """Its text, if it is one of Hugging Face's files that say which revision a name stands for."""


@dataclass(frozen=True)
class Weights:
    """Where the driver has the weights of a search's models."""

    folders: Mapping[str, Path] = field(default_factory=dict)
    """The folder of each backbone that is named as `local-dir:FOLDER`."""
    files: Mapping[str, Collection[CachedFile]] = field(default_factory=dict)
    """The cached files of each model, by the name that the spec gives it."""

    @classmethod
    def named_by(cls, texts: Collection[str], working_dir: Path) -> Self:
        """Return the weights that this machine has for those of `texts` that name a model."""
        local = (text for text in texts if text.startswith(LOCAL_DIR))
        folders = {text: (working_dir / text.removeprefix(LOCAL_DIR)).resolve() for text in local}
        files = {text: found for text in set(texts) if (found := list(_cached_files(text)))}
        return cls(folders, files)

    def fill_caches(
        self, texts: Collection[str], client: FileClient, env: Mapping[str, str]
    ) -> None:
        """Put the models that `texts` name where a job with the variables `env` looks for them.

        A cache that is read-only, as in a container's image, is left as it is.
        """
        caches = {name: root for name, root in cache_folders(env).items() if is_writable(root)}
        files = [file for text in texts for file in self.files.get(text, ())]
        # A revision is named only once its files are there.
        for file in sorted(files, key=lambda file: file.revision is not None):
            if file.library in caches:
                _fetch(client, file, caches[file.library] / file.name)


def cache_folders(env: Mapping[str, str]) -> dict[Library, Path]:
    """Return the folders into which the libraries download, in a process with the variables `env`.

    The libraries would answer only for this process, and torch takes seconds to import.
    """
    caches = Path(env.get("XDG_CACHE_HOME", "~/.cache"))
    hub = env.get("HF_HUB_CACHE") or Path(env.get("HF_HOME", caches / "huggingface"), "hub")
    checkpoints = Path(env.get("TORCH_HOME", caches / "torch"), "hub", "checkpoints")
    return {"huggingface": Path(hub).expanduser(), "torch": checkpoints.expanduser()}


def _cached_files(text: str) -> Iterator[CachedFile]:
    """Yield the files that this machine has of the model that `text` names, if it names one."""
    for library, entry in sorted(set(_cache_entries(text))):
        root = cache_folders(os.environ)[library]
        for file in filter(Path.is_file, [root / entry, *(root / entry).rglob("*")]):
            name = file.relative_to(root)
            if not name.is_relative_to(f"{entry}/blobs"):  # The snapshots link to those.
                revision = file.read_text() if name.is_relative_to(f"{entry}/refs") else None
                yield CachedFile(library, name, str(file), file.stat().st_size, revision)


def _cache_entries(text: str) -> Iterator[tuple[Library, str]]:
    """Yield the files and folders in which the weights would be, if `text` were a model's name.

    The driver has loaded every model but the portfolio's, which have the same names on the hub.
    So a library that it has not imported need not be asked.
    """
    repositories = [text.removeprefix("hf-hub:").removeprefix("hf_hub:"), f"timm/{text}"]
    urls = []
    if (timm := sys.modules.get("timm")) and timm.is_model(text):
        with suppress(RuntimeError):  # It only begins as a model's name does.
            config = timm.get_pretrained_cfg(text, allow_unregistered=False)
            repositories.append(config.hf_hub_id)
            urls.append(config.url)
    if (zoo := sys.modules.get("torchvision.models")) and text in zoo.list_models(zoo.detection):
        urls.append(zoo.get_model_weights(text).DEFAULT.url)
    for repository in filter(None, repositories):
        if found := _REPOSITORY.fullmatch(repository):
            yield "huggingface", f"models--{found[1]}--{found[2]}"
    yield from (("torch", PurePosixPath(url).name) for url in urls if url)


def _fetch(client: FileClient, file: CachedFile, target: Path) -> None:
    if file.revision is not None:
        if not target.exists() or target.read_text() != file.revision:
            with _lock_of(target), staged(target) as draft:
                draft.write_text(file.revision)
    elif not target.exists():
        with _lock_of(target):
            if not target.exists():
                with staged(target, synced=True) as draft:
                    client.copy({file.source: file.size}, lambda _: draft)


def _lock_of(target: Path) -> FileLock:
    """Return a lock in tunekit's cache, since Hugging Face reads every file in its own."""
    return lock_for(cache_folder() / "shipped" / digest([str(target)]))
