"""A frozen teacher, and what it says of each bag: computed once for all its students."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from tunekit.data.blobs import Rows
from tunekit.data.cache import digest
from tunekit.spec.settings import Part
from tunekit.tasks.vad.bags import Bags, Take
from tunekit.tasks.vad.model import Scorer
from tunekit.tasks.vad.windows import smoothed
from tunekit.tasks.winner.predictor import OWN_CODE, own_network
from tunekit.training.parts import Parts
from tunekit.training.saved import UnusableCheckpoint

_SMOOTHING = 5


@dataclass(frozen=True)
class Teacher:
    scorer: Scorer
    digest: str

    def lessons(self, bags: Bags, labels: np.ndarray) -> Take:
        """(bags, segments, 1 + width): the pseudo-label, and then the teacher's features."""

        @torch.no_grad()
        def take(numbers: Rows) -> Tensor:
            with torch.autocast(bags.device.type, enabled=False):
                logits, features = scorer(bags.pooled(scorer.streams, numbers))
            targets = pseudo_labels(
                logits.cpu().double().sigmoid().numpy(), labels[bags.row_of(numbers)]
            )
            return torch.cat([features.new_tensor(targets)[..., None], features], dim=2)

        scorer = self.scorer.to(bags.device)
        return bags.cached(["teacher", self.digest], take)


def pseudo_labels(scores: np.ndarray, is_anomalous: np.ndarray) -> np.ndarray:
    """Smoothed, and scaled from 0 to 1 within each anomalous video. A normal one has zeros."""
    above = (smooth := smoothed(scores, _SMOOTHING)) - smooth.min(axis=1, keepdims=True)
    return above / above.max(axis=1, keepdims=True).clip(1e-12) * is_anomalous[:, None]


def load_teacher(path: str, import_folders: Sequence[str]) -> Teacher:
    """From a search's folder, its `winner`, the weights in that, or a trial's checkpoint."""
    try:
        text, weights, winner = _saved(Path(path))
        config = json.loads(text)
        with torch.random.fork_rng([]):
            network, channels = None, sum(config["streams"].values())
            if winner and (winner / OWN_CODE).is_dir():
                network = own_network(winner, config, channels=channels)
            elif ":" in config["model"]["name"]:
                network = Parts(import_folders).build(Part(**config["model"]), channels=channels)
            scorer = Scorer(config, network)
        scorer.load_state_dict(weights)
    except FileNotFoundError:
        raise UnusableCheckpoint(f"{path} holds no winner; has its search finished?") from None
    except Exception as error:  # Each format, and each other task's model, fails in its own way.
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0][:200]}"
        raise UnusableCheckpoint(f"{path} is no model that a vad search saved ({cause})") from None
    contents = (weights[name].contiguous().numpy().tobytes() for name in sorted(weights))
    model = config["model"] | {"name": Path(config["model"]["name"]).name}
    return Teacher(scorer.eval(), digest([model, config["streams"], *contents]))


def _saved(path: Path) -> tuple[str, dict[str, Tensor], Path | None]:
    """The config, the weights, and the winner's folder if they are in one."""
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
