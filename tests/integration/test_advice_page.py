"""`rankmesh advise --html`, in Firefox."""

import json
from collections.abc import Callable
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any

import pytest
from firefox import Browser

LLAMA = Path(__file__).parents[2] / "configs/models/llama3_70b.json"
Show = Callable[..., Any]


@pytest.fixture
def show(browser: Browser, rankmesh: Callable[..., CompletedProcess[str]], tmp_path: Path) -> Show:
    def open_page(*options: object) -> Any:
        page = tmp_path / "advice.html"
        job = ["--model", LLAMA, "--gpus=64", "--seq-length=8192", "--global-batch=128", *options]
        report = rankmesh("advise", *job, "--json", "--top=99999", "--html", page).stdout
        browser.send("/url", {"url": page.as_uri()})
        return json.loads(report)

    return open_page


def text_of(browser: Browser, name: str) -> str:
    return str(browser.evaluate(f"return element('{name}').textContent"))


def table(browser: Browser, name: str) -> list[float]:
    return list(
        browser.evaluate(
            f"return [...element('{name}').rows].map(row => +row.cells[1].textContent)"
        )
    )


def test_every_candidate_is_drawn_and_a_click_shows_its_parts(browser: Browser, show: Show) -> None:
    report = show("--gpu=H100", "--cp=1", "--vpp=1")
    alphas = browser.evaluate(
        "const pen = canvas.getContext('2d');"
        "return layouts.map(({x, y}) => pen.getImageData(x, y, 1, 1).data[3])"
    )
    assert alphas == [255] * report["accepted"]
    assert f"{report['layouts'][0]['step_s']:.2f}"[:-1] in text_of(browser, "time-total")

    index = report["fitting"] - 1
    first, slowest = browser.evaluate(f"return [layouts[0], layouts[{index}]]")
    assert slowest["y"] < first["y"]
    browser.click(
        "const box = canvas.getBoundingClientRect();"
        f"return [box.x + {slowest['x']}, box.y + {slowest['y']}]"
    )
    clicked = report["layouts"][browser.evaluate("return selected")]
    assert clicked["step_s"] == pytest.approx(report["layouts"][index]["step_s"], rel=0.02)
    assert f"tp {clicked['tp']}, pp {clicked['pp']}," in text_of(browser, "layout")
    assert table(browser, "memory") == pytest.approx(list(clicked["memory_gib"].values()), abs=0.01)
    assert table(browser, "time") == pytest.approx(list(clicked["time_s"].values()), abs=0.01)


def test_a_users_text_stays_text(browser: Browser, show: Show, tmp_path: Path) -> None:
    name = "<!--<script><img src=x onerror=alert(1)>"
    (tmp_path / f"{name}.yaml").write_text("like: H100\nmemory_gib: 8")
    assert show("--gpu", tmp_path / f"{name}.yaml")["fitting"] == 0
    assert name in browser.evaluate("return document.querySelector('h1').textContent")
    assert browser.evaluate("return document.images.length") == 0
    assert "It does not fit." in text_of(browser, "layout")


def test_a_page_without_candidates_says_why(browser: Browser, show: Show) -> None:
    show("--gpu=H100", "--pp=32")
    assert "does not divide the number of layers" in text_of(browser, "rejected")
