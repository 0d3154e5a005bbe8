"""A search that began before `data.class_level` existed goes on with its outer folders."""

from dataclasses import replace
from pathlib import Path

import pytest
from support.images import class_folders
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
    class_folders(Path("set/ann"), count=6, labels=("cat", "dog"))
    class_folders(Path("set/bob"), count=6, first=6, labels=("cat", "dog"))
    outer, inner = spec(class_level="outer"), spec(class_level="inner")
    opened = replace(opening(outer), fingerprint=prepare(outer).fingerprint)
    del opened.spec["data"]["class_level"]

    def resume(new):
        check_same_spec(SearchFolder(Path("search")), SearchState(opened), new)
        check_same_data(SearchFolder(Path("search")), SearchState(opened), new, prepare(new))

    resume(outer)
    with pytest.raises(IncompatibleSearch, match="the data has changed"):
        resume(inner)
