"""Finds the manual's fenced examples, and what runs each of them.

A page is named after its file, as "readme" or "remote_calls". An example is named after its
language and its place on the page: "python_2" is the page's second block of Python. A block with
no language, or with `text`, shows output and is not an example.

test_manual.py fails for any example that nothing runs. These need no further code:

- A `yaml` block must be a spec that has a plan.
- A `json` block must be a report of the present version.
- In an `sh` block, each line that starts `rankmesh`, `./dev rankmesh` or `torchrun ... rankmesh`
  must succeed, in a folder that has mesh.yaml, configs/ and examples/.

A `cpp` block is included by tests/manual/PAGE_test.cc, or quotes a test in examples/. Everything
else is in manual_pages/test_PAGE.py, which may define:

- `python_N(run)`, a scene. manual_python.py calls it on each of 4 ranks. `run(**names)` executes
  the example with those global names and returns its globals, which the scene then checks.
- Ordinary tests. One that is marked `@runs("python_1", "sh_2")` takes charge of those examples, and
  gets their text from `example`.
- `FILES`, a dictionary from path to text, with further files that the page's commands need.
- `ELSEWHERE`, a dictionary from an example's name, or a part of a command, to the path of the test
  or script that covers it. It is for what installs, builds or needs a cluster.

To run only some pages' scenes, set MANUAL_PAGES, for example to "axes,recovery".
"""

import importlib
import os
import re
import types
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = {
    path.stem.lower().replace("-", "_"): path
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
# The rank on which a scene runs.
RANK = int(os.environ.get("RANK", "0"))


def blocks(page):
    """Returns the page's fenced blocks by name. Blocks without a language count as `text`."""
    found, counts = {}, Counter()
    for language, text in re.findall(r"^```(\S*)\n(.*?)^```", PAGES[page].read_text(), re.M | re.S):
        language = language or "text"
        counts[language] += 1
        found[f"{language}_{counts[language]}"] = text
    return found


def example(page, name):
    return blocks(page)[name]


def runs(*names):
    """Marks a test as the one that runs these examples of its page."""

    def mark(test):
        test.examples = names
        return test

    return mark


def module_of(page):
    if not (Path(__file__).parent / f"manual_pages/test_{page}.py").exists():
        return types.SimpleNamespace()
    return importlib.import_module(f"manual_pages.test_{page}")


def elsewhere(page):
    return getattr(module_of(page), "ELSEWHERE", {})


def unclaimed(page):
    """Returns the page's examples, without those that `runs` or ELSEWHERE names."""
    tests = [value for name, value in vars(module_of(page)).items() if name.startswith("test_")]
    claimed = {name for test in tests for name in getattr(test, "examples", ())}
    claimed |= elsewhere(page).keys()
    return {
        name: text
        for name, text in blocks(page).items()
        if name not in claimed and not name.startswith("text_")
    }


def command_lines(text):
    """Returns the commands of an `sh` block, without comments and with continued lines joined."""
    lines = [line.partition("  #")[0].strip() for line in text.replace("\\\n", "").splitlines()]
    return [line for line in lines if line and not line.startswith("#")]
