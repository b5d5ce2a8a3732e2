"""Prints "N passed, N failed, N skipped" for a folder of test reports, and why tests were skipped.

The folder holds JUnit XML files, and Bazel build event files (*.json) that point at more.
Exits with 1 if a test failed or none was reported.
"""

import json
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree

FAILED = "failed"
PASSED = "passed"


def outcomes_in_report(report: Path) -> Iterator[str]:
    """Yields PASSED, FAILED, or the reason for a skip."""
    for case in ElementTree.parse(report).iter("testcase"):
        skipped = case.find("skipped")
        if case.find("failure") is not None or case.find("error") is not None:
            yield FAILED
        elif skipped is not None or case.get("status") == "notrun":
            message = "" if skipped is None else skipped.get("message", "")
            yield message.strip().rpartition("\n")[2] or "no reason given"
        else:
            yield PASSED


def outcomes_in_events(events: Path) -> Iterator[str]:
    """A program that did not build, or that failed without saying where, is one failure."""
    for line in events.read_text(encoding="utf-8").splitlines():
        event = json.loads(line)
        if "completed" in event and not event["completed"].get("success"):
            yield FAILED
        if result := event.get("testResult"):
            outcomes = [
                outcome
                for output in result.get("testActionOutput", [])
                if output["name"] == "test.xml"
                for outcome in outcomes_in_report(Path(unquote(urlparse(output["uri"]).path)))
            ]
            yield from outcomes
            if result["status"] != "PASSED" and FAILED not in outcomes:
                yield FAILED


def main(folder: Path) -> int:
    counts: Counter[str] = Counter()
    for report in folder.glob("*.xml"):
        counts.update(outcomes_in_report(report))
    for events in folder.glob("*.json"):
        counts.update(outcomes_in_events(events))
    passed, failed = counts.pop(PASSED, 0), counts.pop(FAILED, 0)
    for reason, count in counts.items():
        print(f"{count} skipped: {reason}")
    print(f"{passed} passed, {failed} failed, {counts.total()} skipped")
    return 1 if failed or not (passed or counts) else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
