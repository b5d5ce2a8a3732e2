"""Drives Firefox, for the tests of our pages."""

import json
import urllib.request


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
