"""Searches with an exported winner, trained in this process."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from support.building import without_video_plots
from support.cases import CASES
from tunekit.contract import Context
from tunekit.data.cache import cache_folder
from tunekit.driver.specs import fit_defaults, prepare, read_spec
from tunekit.ledger import events
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.ledger import Ledger
from tunekit.spec.model import FORMAT

WITHOUT_TUNEKIT = "import sys; sys.modules['tunekit'] = None\n"


def won(folder, task, space=None, overrides=None, epochs=1, small=None):
    """The trainer and its last metrics. `folder` is as `tunekit train` would leave it."""
    case, space = CASES[task], space or {}
    small = small or ({"batch_size": 4} if ":" in str(space.get("model")) else case.small)
    settings = case.short | {"search.epochs": epochs, "resources.gpus": 0} | (overrides or {})
    written = {"task": task, "space": small | space, "tracking": False}
    spec = fit_defaults(read_spec(written, {k: v for k, v in settings.items() if v is not None}))
    prepared, params = prepare(spec), spec.space.baseline()
    data = Path(spec.data.path) if spec.data.path else None
    context = Context(epochs=epochs, cache=cache_folder(), settings=prepared.settings, data=data)
    trainer = prepared.trainer.load()(params, context)
    metrics = [trainer.step() for _ in range(epochs)][-1]
    (folder := SearchFolder(Path(folder))).winner.mkdir(parents=True)
    with without_video_plots():
        trainer.export(folder.winner)
    if prepared.membership:
        folder.write(folder.membership, prepared.membership.to_bytes())
    opened = events.SearchOpened(
        format=FORMAT, search_id="test", spec=spec.resolved(), epochs=1, fingerprint=None
    )
    ledger = Ledger(folder, None, opened, 0, None)
    ledger.record(
        events.TrialProposed(trial=0, point={}, params=params),
        events.EpochFinished(trial=0, epoch=1, metrics=metrics, seconds=1),
        events.WinnerDelivered(trial=0, epoch=1, test=trainer.test() or None),
        events.SearchClosed(outcome="finished"),
    )
    ledger.close()
    return trainer, metrics


def write_photos(root, classes, each=8):
    """Write photos of many sizes, with a colour for each class, whose first is a grey JPEG."""
    rng = np.random.default_rng(0)
    for code, name in enumerate(classes):
        (folder := Path(root, name)).mkdir(parents=True)
        for number in range(each):
            pixels = rng.integers(0, 120, (*rng.integers(20, 90, 2), 3), np.uint8)
            pixels[..., code % 3] += 130
            image = Image.fromarray(pixels).convert("RGB" if number else "L")
            image.save(folder / f"{number}.{'png' if number else 'jpg'}")
    return Path(root).resolve()


def run_without_tunekit(script, *arguments):
    """What the script prints last, as JSON."""
    command = [sys.executable, "-c", WITHOUT_TUNEKIT + script, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])
