"""`rankmesh plan --html`, in Firefox."""

import json
import os
import socket
import subprocess
import time
import urllib.request

import pytest

COLOURS = """
    const pen = document.querySelector("canvas").getContext("2d");
    return cells.map(({x, y}) => pen.getImageData(x + 1, y + 1, 1, 1).data.join());
"""


class Browser:
    """The few WebDriver commands that these tests need."""

    def __init__(self, port, firefox):
        self._url = f"http://127.0.0.1:{port}/session"
        options = {
            "binary": str(firefox),
            "args": ["-headless", "-width=1280", "-height=800"],
            "prefs": {"network.proxy.type": 0, "network.dns.disabled": True},
        }
        self._url += (
            "/"
            + self.send("", {"capabilities": {"alwaysMatch": {"moz:firefoxOptions": options}}})[
                "sessionId"
            ]
        )

    def send(self, command, body=None, method=None):
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(
            self._url + command, data, {"Content-Type": "application/json"}, method=method
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            request, timeout=120
        ) as response:
            return json.load(response)["value"]

    def evaluate(self, script):
        """Runs it in the page's own scope."""
        return self.send(
            "/execute/sync",
            {"script": "return window.eval(`(() => {${arguments[0]}})()`)", "args": [script]},
        )

    def click(self, point):
        """`point` is a script that returns window coordinates."""
        x, y = map(int, self.evaluate(point))
        steps = [
            {"type": "pointerMove", "x": x, "y": y},
            {"type": "pointerDown", "button": 0},
            {"type": "pointerUp", "button": 0},
        ]
        self.send("/actions", {"actions": [{"type": "pointer", "id": "mouse", "actions": steps}]})

    def pick(self, name):
        self.click(
            f"const row = named('{name}').row; row.scrollIntoView(); const box = "
            "row.getBoundingClientRect(); return [box.x + 30, box.y + 8]"
        )

    def select(self, rank):
        self.click(
            f"const box = canvas.getBoundingClientRect(); return [box.x + cells[{rank}].x + "
            f"3, box.y + cells[{rank}].y + 3]"
        )


@pytest.fixture(scope="module")
def browser(environment, tmp_path_factory):
    prefix = environment("browser")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    variables = os.environ | {
        "LD_LIBRARY_PATH": str(prefix / "lib"),
        "HOME": str(tmp_path_factory.mktemp("home")),
    }
    command = [prefix / "bin/geckodriver", f"--port={port}", "--websocket-port=0"]
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE) as driver:
        try:
            assert b"Listening" in driver.stdout.readline()
            time.sleep(0.2)
            browser = Browser(port, prefix / "bin/FirefoxApp/firefox")
            yield browser
            browser.send("", method="DELETE")
        finally:
            driver.terminate()


@pytest.fixture
def show(browser, rankmesh, tmp_path):
    def open_page(text, name="mesh.yaml"):
        (tmp_path / name).write_text(text)
        assert rankmesh("plan", tmp_path / name, "--html", tmp_path / "plan.html").returncode == 0
        browser.send("/url", {"url": (tmp_path / "plan.html").as_uri()})

    return open_page


def ranks_by_colour(browser):
    colours = browser.evaluate(COLOURS)
    return sorted(
        [rank for rank, its in enumerate(colours) if its == colour] for colour in set(colours)
    )


def test_picking_colours_the_groups_and_selecting_lights_a_ranks_own(browser, show):
    show("{mesh: {tp: 2, dp: 2, pp: 2}, cluster: {ranks_per_node: 4}}")
    assert ranks_by_colour(browser) == [[0, 1], [2, 3], [4, 5], [6, 7]]
    browser.pick("pp")
    assert ranks_by_colour(browser) == [[0, 4], [1, 5], [2, 6], [3, 7]]
    browser.select(5)
    assert ranks_by_colour(browser) == [[0, 2, 3, 6], [1], [4], [5], [7]]
    assert browser.evaluate("return named('dp').row.cells[3].textContent") == "5, 7"


def test_names_stay_text_and_nothing_is_fetched(browser, show):
    name = "<!--<script><img src=x onerror=alert(1)>&amp;.yaml"
    show("{world_size: 2, groups: {constructor: {ranks: [[1, 0]]}}}", name)
    assert browser.evaluate("return [document.title, document.images.length]") == [name, 0]
    assert browser.evaluate("return performance.getEntriesByType('resource').length") == 0
    assert browser.evaluate("return named('constructor').row.cells[3].textContent") == "1, 0"


def test_16384_ranks_are_one_canvas(browser, show):
    show("{world_size: 16384, mesh: {tp: 8, pp: 16}, cluster: {ranks_per_node: 8}}")
    browser.select(100)
    assert sorted(map(len, ranks_by_colour(browser)))[:4] == [1, 7, 15, 127]
    assert browser.evaluate("return document.querySelectorAll('*').length") < 300
