"""Where a search's model is, for readers that do not load MLflow."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from tunekit.data.cache import staged
from tunekit.ledger.events import WinnerDelivered
from tunekit.ledger.folder import SearchFolder

_FILE = "logged-model.json"


@dataclass(frozen=True)
class Logged:
    run_id: str | None
    winner: str
    uri: str
    """What `mlflow.pyfunc.load_model` takes."""
    registered: str | None = None
    """The URI of its version in the registry."""

    def write(self, folder: SearchFolder) -> None:
        with staged(folder.path / _FILE, synced=True) as draft:
            draft.write_text(json.dumps(asdict(self)))


def winner_key(delivery: WinnerDelivered) -> str:
    return f"{delivery.trial}/{delivery.epoch}"


def find_model(folder: SearchFolder, delivery: WinnerDelivered, run_id: str | None) -> Logged:
    """Until MLflow has it, and with tracking off, the model is the exported folder."""
    text = folder.read(folder.path / _FILE)
    logged = Logged(**json.loads(text)) if text else None
    if logged and (logged.run_id, logged.winner) == (run_id, winner_key(delivery)):
        return logged
    return Logged(None, winner_key(delivery), str(folder.address(model_folder(folder.winner))))


def model_folder(exported: Path) -> Path:
    """One's own trainer may have saved an MLflow model below the folder that it was given."""
    found = sorted(exported.rglob("MLmodel"), key=lambda file: (len(file.parts), file))
    return found[0].parent if found else exported
