"""`rankmesh trace`, on the dumps of a job that has died."""

import json
import os
import time

import pytest
import torch
from live_job import live_job, stalling

from rankmesh import CommunicationError

SPEC = {"mesh": {"tp": 2}, "runtime": {"device": "cpu"}}


@pytest.fixture(scope="module")
def died(tmp_path_factory):
    """The folder of a job in which rank 3 stalled, with each rank's dump and error."""
    folder = tmp_path_factory.mktemp("dumps")

    def step(pgs, number):
        if number == 2:
            pgs.set_timeout(2)
        try:
            stalling(3)(pgs, number)
        except CommunicationError as error:
            (folder / f"{pgs.rank()}.txt").write_text(str(error))
            time.sleep(600)

    with live_job(4, step, SPEC, RANKMESH_TRACE_DIR=str(folder)):
        deadline = time.monotonic() + 60
        files = [f"rank{rank}.json" for rank in range(4)] + [f"{rank}.txt" for rank in range(3)]
        while not all((folder / file).exists() for file in files):
            assert time.monotonic() < deadline, os.listdir(folder)
            time.sleep(0.1)
        time.sleep(0.5)
    return folder


@pytest.fixture
def edited(died, tmp_path):
    """Copies of the dumps, each after `edit`."""

    def copy(edit, ranks=range(4)):
        for rank in ranks:
            dump = json.loads((died / f"rank{rank}.json").read_text())
            edit(dump)
            (tmp_path / f"{rank}.json").write_text(json.dumps(dump))
        return tmp_path

    return copy


def calls_in(timeline):
    return [event for event in json.loads(timeline)["traceEvents"] if event["ph"] == "X"]


def test_the_timeout_names_the_culprits_line(died):
    for rank in range(3):
        error = (died / f"{rank}.txt").read_text()
        assert "\n  rank 3 is at live_job.py:" in error or "gave up" in error
    assert any((died / f"{rank}.txt").read_text().endswith(" in load_batch") for rank in range(3))


def test_the_verdict_is_given_offline_beside_one_timeline(rankmesh, died, tmp_path):
    result = rankmesh("trace", died, "-o", tmp_path / "timeline.json")
    assert "for rank 3, which is alive but late" in result.stdout, result.stderr
    calls = calls_in((tmp_path / "timeline.json").read_text())
    assert [sum(call["pid"] == rank for call in calls) for rank in range(4)] == [8, 8, 7, 6]
    assert {call["name"] for call in calls} == {"tp.all_reduce", "dp.all_reduce"}
    assert min(call["ts"] for call in calls) == 0


def test_a_rank_without_a_dump_is_the_suspect(rankmesh, edited):
    assert "rank 3, which left no dump" in rankmesh("trace", edited(len, range(3))).stderr


def test_clocks_that_disagree_are_set_by_the_collectives(rankmesh, died, edited):
    def skew(dump):
        for entry in dump["entries"]:
            for key in {"start_us", "end_us"} & entry.keys():
                entry[key] += entry["rank"] ** 2 * 3_600_000_000

    assert calls_in(rankmesh("trace", edited(skew)).stdout) == calls_in(
        rankmesh("trace", died).stdout
    )


def test_dumps_of_the_first_release_open(rankmesh, edited, spec):
    def as_released(dump):
        del dump["groups"]
        for entry in dump["entries"]:
            for key in {"start_us", "end_us"} & entry.keys():
                del entry[key]

    folder = edited(as_released)
    alone = rankmesh("trace", folder)
    assert len(calls_in(alone.stdout)) == 29
    assert "drawn end to end" in alone.stderr
    assert "--spec" in alone.stderr
    given = rankmesh("trace", folder, "--spec", spec("mesh: {tp: 2}"), "--world-size", "4")
    assert "rank 3 (tp 1, dp 1), which is alive but late" in given.stderr


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ('{"version": 1, "entries": [{"id"', "parse error"),
        ('{"version": 9, "entries": []}', "upgrade rankmesh"),
        ('{"version": 1, "entries": [{"rank": -1}]}', "no rank -1"),
        ('{"version": 1, "entries": []}', "found no dump"),
        ("[" * 100_000, "nests deeper"),
    ],
    ids=range(5),
)
def test_what_is_no_dump_is_refused(rankmesh, tmp_path, text, phrase):
    (tmp_path / "bad.json").write_text(text)
    result = rankmesh("trace", tmp_path / "bad.json")
    assert (result.returncode, result.stdout) == (2, "")
    assert phrase in result.stderr


def test_no_dump_is_overwritten(rankmesh, edited):
    dump = edited(len) / "0.json"
    size = os.path.getsize(dump)
    for given in (dump, dump.parent):
        assert "names a dump" in rankmesh("trace", given, "-o", dump).stderr
    assert os.path.getsize(dump) == size


def test_every_rank_dumps_when_two_disagree(rankmesh, tmp_path):
    def step(pgs, number):
        if pgs.rank() >= 2:
            time.sleep(600)
        try:
            pgs.tp.all_reduce(torch.ones(2 + pgs.rank()))
        except CommunicationError:
            time.sleep(600)

    with live_job(4, step, SPEC, RANKMESH_TRACE_DIR=str(tmp_path)):
        deadline = time.monotonic() + 60
        while len(list(tmp_path.glob("rank*.json"))) < 4:
            assert time.monotonic() < deadline, os.listdir(tmp_path)
            time.sleep(0.1)
    shown = rankmesh("trace", tmp_path).stdout
    assert "all_reduce(float32[2], sum)" in shown
    assert "all_reduce(float32[3], sum)" in shown
    assert "left no dump" not in shown
