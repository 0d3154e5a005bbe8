"""The report, the MLflow UI and optuna-dashboard, as a browser shows them."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from mlflow import MlflowClient
from support import own_spec
from support.clusters import free_port
from support.commands import answer, run, ui, wait_for, write_spec
from support.runs import mirrored

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("chromium"), reason="there is no chromium on PATH"),
]
playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

NAME = "=<img src=x onerror=alert(1)> 'a' \"b\" $c$"
MARKUP = "<script>alert(1)</script> **a** [b](c) $d^$"
SEALED = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
]


def searched(folder, overrides=(), **search):
    (folder / "photos").mkdir()
    space = {"kind": {"choice": [MARKUP, f"={MARKUP}"]}, "fault": "raise", "above": 0.85}
    search |= {"sampler": "random", "seed": 1, "confirm": {"top": 1, "seeds": 2}}
    spec = own_spec("Tested", space, {"uri": "sqlite:///mlflow.db"}, **search)
    file = write_spec(spec | {"name": NAME, "data": {"path": "photos"}}, folder / "spec.yaml")
    env = os.environ | {"TUNEKIT_CACHE": folder}
    done = run("search", file, *overrides, "--json", cwd=folder, env=env)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return searched(tmp_path_factory.mktemp("searched"), trials=9)


@pytest.fixture
def page():
    """It leaves a screenshot in the test's folder, and fails the test if a script opens a box."""
    alerts = []
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=SEALED)
        page = browser.new_page(viewport={"width": 1400, "height": 900})
        page.set_default_timeout(120_000)
        page.on("dialog", lambda dialog: (alerts.append(dialog.message), dialog.dismiss()))
        yield page
        page.screenshot(path="last.png", full_page=True)
    assert not alerts


@contextmanager
def dashboard(journal, port):
    program = Path(sys.executable).with_name("optuna-dashboard")
    process = subprocess.Popen([program, journal, "--host", "127.0.0.1", "--port", str(port)])
    try:
        yield json.loads(wait_for(lambda: answer(f"http://127.0.0.1:{port}/api/studies/0")))
    finally:
        process.send_signal(signal.SIGTERM)
        process.wait(60)


def test_the_report_needs_nothing_else_and_fits_a_phone(result, page):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.set_viewport_size({"width": 380, "height": 800})
    page.goto(Path(result["report"]).as_uri())
    assert page.title() == f"{NAME} · tunekit" and MARKUP in page.inner_text("body")
    assert page.inner_text("h1").startswith(f"Trial {result['best']['number']} beats the defaults")
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) == 7 and all(widths)
    assert page.evaluate("document.documentElement.scrollWidth") == 380
    assert len([url for url in asked if not url.startswith("data:")]) == 1


def test_mlflow_holds_the_confirmation_and_the_data(result):
    client, parent, children = mirrored(result)
    confirmed, winner = result["best"]["confirmed"], children[result["best"]["number"]]
    assert parent.data.metrics["confirmed_gain"] == confirmed["gain"]
    assert winner.data.metrics["confirmed_score"] == confirmed["mean"]
    assert len(client.get_metric_history(winner.info.run_id, "rerun/score/seed_2")) == 3
    for each in (parent, winner):
        assert [data.dataset.name for data in each.inputs.dataset_inputs] == ["photos"]
    assert parent.data.tags["tunekit.version.torch"]


def test_a_reviewer_is_a_few_clicks_from_everything_among_a_thousand_trials(tmp_path, page):
    result = searched(tmp_path, ["runtime.reuse_processes=true"], trials=1000, epochs=1)
    client = MlflowClient(result["tracking_uri"])

    def is_mirrored():
        return "[Model]" in client.get_run(result["run_id"]).data.tags["mlflow.note.content"]

    def follow(title):
        with page.context.expect_page() as opened:
            page.get_by_role("link", name=title).click()
        opened.value.set_default_timeout(120_000)
        return opened.value

    wait_for(is_mirrored, 600)
    with ui(result["folder"], free_port()) as url:
        page.goto(url.strip())
        winner = page.get_by_role("link", name=f"trial-{result['best']['number']} (winner)")
        expect(winner).to_be_in_viewport(timeout=120_000)
        for column in ("best_score", "kind"):
            page.get_by_role("columnheader", name=column).first.wait_for()
        assert not page.get_by_role("link", name="Judges").count()  # Of the GenAI view.
        page.screenshot(path="trials.png")

        page.get_by_role("gridcell").get_by_role("link", name=NAME).first.click()  # One click.
        assert MARKUP in page.locator("li", has_text="Settings:").inner_text()

        with follow(re.compile("^Compare the best 3$")) as comparison:  # Each of these is another.
            comparison.get_by_text("Comparing 3 Runs").wait_for()
            comparison.locator(".axis-title").first.wait_for()
            comparison.screenshot(path="comparison.png")
        with follow(re.compile(r"^Why trial \d+ failed$")) as failure:
            failure.get_by_text("it broke").first.wait_for()
            failure.screenshot(path="traceback.png")
        with follow(re.compile("^Report$")) as report:
            report.frame_locator("iframe").get_by_text("What to do next").wait_for()
            assert not report.get_by_role("link", name="Judges").count()
        with follow(re.compile("^Model$")) as model:
            model.get_by_text("Register model", exact=True).click()  # The third.
            dialog = model.get_by_role("dialog")
            dialog.get_by_role("combobox").click()
            model.get_by_text("Create New Model", exact=True).click()
            dialog.get_by_placeholder("Input a model name").fill("reviewed")
            model.screenshot(path="model.png")
            dialog.get_by_role("button", name="Register", exact=True).click()
            [version] = wait_for(lambda: client.search_model_versions("name = 'reviewed'"))
    assert version.source == result["best"]["model_uri"]


def test_the_study_opens_in_optuna_dashboard(result, page):
    with dashboard(Path(result["folder"], "optuna.journal"), port := free_port()) as study:
        assert len(study["trials"]) == 9 and study["name"] == NAME
        page.goto(f"http://127.0.0.1:{port}/dashboard/studies/0")
        page.get_by_text("Best Trial").first.wait_for()
