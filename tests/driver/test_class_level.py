"""A search that began before `data.class_level` existed goes on with its outer folders."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.replay import opening

from tunekit.driver.resume import check_same_data, check_same_spec
from tunekit.driver.specs import fit_defaults, prepare, read_spec
from tunekit.errors import IncompatibleSearch
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.state import SearchState


def spec(**data):
    space = {"backbone": "test_resnet", "pretrained": False, "image_size": 32}
    written = {"task": "classification", "data": {"path": "set", **data}, "space": space}
    return fit_defaults(read_spec(written, {"resources.gpus": 0}))


def test_a_resume_may_name_the_class_level_that_the_search_had_but_no_other():
    pixels = np.random.default_rng(0).integers(0, 256, (24, 8, 8, 3), np.uint8)
    for n, each in enumerate(pixels):
        file = Path("set", ("ann", "bob")[n % 2], ("cat", "dog")[n // 12], f"{n}.png")
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(each).save(file)
    outer, inner = spec(class_level="outer"), spec(class_level="inner")
    opened = replace(opening(outer), fingerprint=prepare(outer).fingerprint)
    del opened.spec["data"]["class_level"]

    def resume(new):
        check_same_spec(SearchFolder(Path("search")), SearchState(opened), new)
        check_same_data(SearchFolder(Path("search")), SearchState(opened), new, prepare(new))

    resume(outer)
    with pytest.raises(IncompatibleSearch, match="the data has changed"):
        resume(inner)
