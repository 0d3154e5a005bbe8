"""A frozen teacher, and what it says of each bag: computed once for all its students."""

import inspect
import json
import logging
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from tunekit.data.cache import digest
from tunekit.data.splits import Rows
from tunekit.export.predictor import OWN_CODE, own_network
from tunekit.models.checkpoints import UnusableCheckpoint
from tunekit.spec.model import Spec
from tunekit.spec.references import Reference
from tunekit.spec.settings import Part
from tunekit.tasks.user_code import as_in_a_trial, import_folders
from tunekit.tasks.vad.bags import Bags, Take
from tunekit.tasks.vad.data import Dataset
from tunekit.tasks.vad.model import Scorer
from tunekit.training.parts import Parts

logger = logging.getLogger(__name__)

_PACKAGE = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Teacher:
    """A trained scorer that students learn from, with a digest of its settings and weights."""

    scorer: Scorer
    digest: str

    def outputs(self, bags: Bags) -> Take:
        """Return a function from the numbers of bags to the teacher's cached outputs.

        These are (bags, segments, 1 + width): the teacher's logit, and then its features.
        """

        @torch.no_grad()
        def take(numbers: Rows) -> Tensor:
            with torch.autocast(bags.device.type, enabled=False):
                logits, features = scorer(bags.pooled(scorer.streams, numbers))
            return torch.cat([logits[..., None], features], dim=2)

        scorer = self.scorer.to(bags.device)
        return bags.cached(["logits and features", self.digest], take)


def load_teacher(path: str, import_folders: Sequence[str], is_checked: bool = False) -> Teacher:
    """Load a search's folder, its `winner`, the weights in that, or a trial's checkpoint.

    Unless it `is_checked` already, a model that it only names has to be the user's own code. Raises
    `UnusableCheckpoint`.
    """
    try:
        text, weights, winner = _saved(Path(path))
        config = json.loads(text)
        with torch.random.fork_rng([]):
            network, channels = None, sum(config["streams"].values())
            if winner and (winner / OWN_CODE).is_dir():
                network = own_network(winner, config, channels=channels)
            elif ":" in config["model"]["name"]:
                if not is_checked:
                    _require_own(path, config["model"]["name"], import_folders)
                network = Parts(import_folders).build(Part(**config["model"]), channels=channels)
            scorer = Scorer(config, network)
        scorer.load_state_dict(weights)
    except UnusableCheckpoint:
        raise
    except FileNotFoundError:
        raise UnusableCheckpoint(f"{path} holds no winner; has its search finished?") from None
    except Exception as error:  # Each format, and each other task's model, fails in its own way.
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0][:200]}"
        raise UnusableCheckpoint(f"{path} is no model that a vad search saved ({cause})") from None
    contents = (weights[name].contiguous().numpy().tobytes() for name in sorted(weights))
    model = config["model"] | {"name": Path(config["model"]["name"]).name}
    return Teacher(scorer.eval(), digest([model, config["streams"], *contents]))


def checked_teachers(spec: Spec, dataset: Dataset) -> Iterator[tuple[str, str]]:
    """Yield the path and the digest of each teacher, and complain about those that do not fit."""
    facts, key = dataset.facts, ("space", "teacher")
    for path in filter(None, spec.space.extremes("teacher")):
        try:
            teacher = load_teacher(path, import_folders(spec))
        except UnusableCheckpoint as error:
            spec.document.complain(key, str(error))
            continue
        config = teacher.scorer.config
        extractions = {how["key"] for how in (config["extraction"], facts.extraction) if how}
        if not config["streams"].items() <= facts.channels.items():
            takes = f"{path} takes the channels {config['streams']}"
            spec.document.complain(key, f"{takes}, and the data has {facts.channels}")
        elif len(extractions) > 1:
            message = f"{path} learned from another extractor, data.snippet or data.image_size"
            spec.document.complain(key, message)
        elif config["data"] != facts.fingerprint:
            logger.warning(
                "%s learned from other videos, or another split. If it saw those that are held "
                "out here, the students' scores are flattered",
                path,
            )
        yield path, teacher.digest


def backbone_of_teachers(spec: Spec) -> tuple[str, int] | None:
    """Return the timm model and the image size that gave a teacher its features, if one did."""
    for path in filter(None, spec.space.extremes("teacher")):
        try:
            with as_in_a_trial(spec):
                how = load_teacher(path, import_folders(spec)).scorer.config["extraction"] or {}
        except UnusableCheckpoint as error:
            spec.document.complain(("space", "teacher"), str(error))
            continue
        if "backbone" in how:
            return how["backbone"]["model_name"], how["image_size"]
    return None


def _require_own(path: str, name: str, folders: Sequence[str]) -> None:
    """Raise `UnusableCheckpoint` unless the model `name` is the user's own code.

    A checkpoint could name any function, such as one that runs a command, and its arguments.
    """
    reference = Reference.parse(name, folders)
    if reference.module.endswith(".py"):
        can_import = _is_own(reference.module, folders)
    else:
        can_import = bool(PathFinder.find_spec(reference.module.partition(".")[0], list(folders)))
    module = inspect.getmodule(reference.load()) if can_import else None
    if not _is_own(getattr(module, "__file__", None), folders):
        raise UnusableCheckpoint(
            f"{path} names the model {name}, and building that could run any code. "
            "A teacher's own model has to be defined below the spec's folder or the working folder"
        )


def _is_own(file: str | None, folders: Sequence[str]) -> bool:
    above = set(Path(file).resolve().parents) if file else set()
    libraries = {
        _PACKAGE,
        Path(sys.prefix, "lib").resolve(),
        Path(sys.base_prefix, "lib").resolve(),
    }
    is_installed = above & libraries or any(f.name == "site-packages" for f in above)
    return not is_installed and any(Path(folder).resolve() in above for folder in folders)


def _saved(path: Path) -> tuple[str, dict[str, Tensor], Path | None]:
    """Return the config, the weights, and the winner's folder if they are in one."""
    if path.is_file() and path.suffix not in (".safetensors", ".json"):
        state = torch.load(path, map_location="cpu", weights_only=True)
        weights = state["weights"] | state["average"]
        own = {k.removeprefix("model."): v for k, v in weights.items() if k.startswith("model.")}
        return state["config"], own, None
    folder = path.parent if path.is_file() else path
    folder = folder / "winner" if (folder / "winner").is_dir() else folder
    text = (folder / "model.json").read_text(encoding="utf-8")
    file = path if path.suffix == ".safetensors" else folder / "model.safetensors"
    return text, load_file(file), folder
