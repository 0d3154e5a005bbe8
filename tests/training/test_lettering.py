from pathlib import Path

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

from tunekit.training import drawing, lettering
from tunekit.training.lettering import key_of, legible, save_picture

NAMES = ["猫", "狗"]


@pytest.fixture(autouse=True)
def no_other_fonts(monkeypatch):
    monkeypatch.setattr(lettering, "_installed_fonts", list)


def sheet(name):
    return drawing.contact_sheet("Title", [Image.new("RGB", (9, 9))], [[(name, drawing.INK)]])


def boxes(name):
    picture = drawing.labelled_boxes(
        Image.new("RGB", (99, 99)), [((9, 30, 60, 60), name, (0,) * 3)]
    )
    return drawing.with_legend(drawing.contact_sheet("", [picture], [[]]), {"other": (0, 0, 0)})


def matrix(name):
    return drawing.confusion_matrix(np.eye(2, dtype=int), [name, "other"])


def chart(name):
    figure = Figure((2, 1))
    figure.suptitle(name)
    return drawing.render_figure(figure)


@pytest.mark.parametrize("draw", [sheet, boxes, matrix, chart])
def test_names_without_a_font_differ_in_pictures_and_have_a_key(draw):
    cat, dog = map(draw, NAMES)
    assert cat.tobytes() != dog.tobytes() and key_of(cat) == key_of(sheet("is 猫 (93%)"))
    save_picture(cat, Path("picture.png"))
    assert Path("picture.key.txt").read_text("utf-8").split() == [*key_of(cat), "猫"]
    save_picture(draw("café"), Path("picture.png"))
    assert not Path("picture.key.txt").exists()


def test_arabic_is_drawn_only_where_it_is_joined_and_reordered():
    assert legible("قطة سوداء 2", can_shape=True).text == "قطة سوداء 2"
    text, _, key = legible("قطة سوداء 2", can_shape=False)
    assert text.isascii() and list(key.values()) == ["قطة سوداء"]


def test_an_installed_font_that_has_the_letters_is_taken(monkeypatch):
    other = f"{matplotlib.get_data_path()}/fonts/ttf/STIXGeneral.ttf"
    Path("broken.ttf").write_text("no font")
    monkeypatch.setattr(lettering, "_installed_fonts", lambda: ["broken.ttf", other])
    assert legible("aの", can_shape=True) == ("aの", other, {})
