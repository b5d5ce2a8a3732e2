"""The benchmarks keep comparisons with peers apart from budgets. No test here times anything."""

import json

import pytest
import tables
from rows import Budget, Comparison, Measurement, Peer, RelativeLimit
from suites import operations

TIMES = "\N{MULTIPLICATION SIGN}"


def printed(rows):
    """Returns the cells of each table's rows, by the first word of the table's title."""
    found = {}
    for table in tables.as_markdown(rows).split("## ")[1:]:
        title, _blank, _columns, _rule, *lines = table.strip().splitlines()
        found[title.split()[0]] = [
            [cell.strip() for cell in line.split("|")[1:-1]] for line in lines
        ]
    return found


def test_each_kind_of_row_has_its_own_table():
    rows = [
        Budget("threads", 4, 10, unit=""),
        Measurement("traffic", 3417, unit="B"),
        Comparison("threads", 4, Peer.MEGATRON, 80, unit=""),
    ]
    assert printed(rows) == {
        "Comparisons": [["threads", "4", "Megatron", "80", "20", ""]],
        "Budgets": [["threads", "4", "10", "40%", "met"]],
        "Other": [["traffic", "3,417 B"]],
    }
    assert list(printed(rows[:1])) == ["Budgets"]
    kinds = [tables.as_progress(row).partition(":")[0] for row in rows]
    assert kinds == ["budget", "measurement", "comparison"]


@pytest.mark.parametrize("peer", ["a limit", 3, RelativeLimit(1, "Open MPI", times=1.5)])
def test_a_limit_is_refused_as_a_peer(peer):
    with pytest.raises(TypeError, match="use a Budget"):
        Comparison("start-up", 1, peer, 3)


def test_runs_give_a_median_a_range_and_a_count_of_misses():
    rows = []
    for ours in (0.1, 0.4, 0.2):
        rows += [
            Comparison("start-up", ours, Peer.MEGATRON, 0.8, target=3),
            Comparison("start-up", ours, Peer.DEVICE_MESH, 0.2, target=0.5),
            Budget("start-up", ours, RelativeLimit(ours / 2, "alone", plus=0.05)),
        ]
    assert printed(rows) == {
        "Comparisons": [
            ["start-up", "200 ms", "Megatron", "800 ms", "2 to 8", "3, **missed** in 1 of 3"],
            ["start-up", "200 ms", "DeviceMesh", "200 ms", "0.5 to 2", "0.5, met"],
        ],
        "Budgets": [
            [
                "start-up",
                "200 ms",
                "150 ms = 100 ms (alone) + 50 ms",
                "100% to 160%",
                "**missed** in 2 of 3",
            ]
        ],
    }


@pytest.mark.parametrize(("wrong", "result"), [(0, "met"), (1, "**missed** in 1 of 1")])
def test_a_limit_may_be_zero(wrong, result):
    rows = [Budget("wrong answers", wrong, 0, unit="")]
    assert printed(rows) == {"Budgets": [["wrong answers", str(wrong), "0", "", result]]}


def test_a_loss_to_open_mpi_is_shown_as_a_loss_even_though_its_budget_is_met(monkeypatch):
    times = {"rankmesh": 1.5e-6, "Open MPI": 0.3e-6, "Gloo": 150e-6}
    found = {f"all_reduce 4/{contender}": time for contender, time in times.items()}
    monkeypatch.setattr(operations, "measure", lambda *_: found)
    rows = list(operations.shared_memory())
    work = ["all_reduce of 4 B", "1.5 µs"]
    assert printed(rows) == {
        "Comparisons": [
            [*work, "Gloo", "150 µs", "100", ""],
            [*work, "Open MPI", "0.3 µs", "0.2, a **loss**", ""],
        ],
        "Budgets": [[*work, f"2.45 µs = 1.5 {TIMES} 0.3 µs (Open MPI) + 2 µs", "61%", "met"]],
    }

    _gloo, mpi, budget = json.loads(json.dumps(tables.as_records(rows)))
    assert (mpi["kind"], mpi["peer"], mpi["target"]) == ("comparison", "Open MPI", None)
    assert mpi["ratio"] == pytest.approx(0.2)
    assert (budget["kind"], budget["met"]) == ("budget", True)
    assert not {"peer", "ratio"} & set(budget)
