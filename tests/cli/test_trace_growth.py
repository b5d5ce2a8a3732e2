"""`rankmesh trace` on jobs so large that a quadratic step would pass the limits on CPU time and
memory many times over. Neither limit counts time spent waiting for the machine."""

import json
import os
import resource
import subprocess

import pytest

RANKS = 16_384
CALLS = 50_000
WORLD = [{"first": 0, "shape": [RANKS], "strides": [1]}]


def call(sequence, state="started", group="world", operation="all_reduce", **more):
    start = 1_798_600_000_000_000 + 100 * sequence
    times = {"start_us": start} | ({"end_us": start + 50} if state == "completed" else {})
    names = {"group": group, "operation": operation, "signature": f"{operation}(float32[2])"}
    return names | {"sequence": sequence, "state": state} | times | more


def write_dump(file, calls_by_rank, groups):
    """One file may hold the calls of many ranks, which is much quicker to write."""
    entries = [
        entry | {"rank": rank, "id": number}
        for rank, calls in calls_by_rank.items()
        for number, entry in enumerate(calls, 1)
    ]
    file.write_text(json.dumps({"version": 1, "entries": entries, "groups": groups}))


def run_limited(*arguments):
    """The command's exit status, its output, and the most MiB that it held."""

    def set_limits():
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    command = ["rankmesh", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, preexec_fn=set_limits) as process:
        output = process.stdout.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    return status, output, usage.ru_maxrss >> 10


@pytest.fixture(scope="module")
def idle_mib():
    return run_limited("--help")[2]


@pytest.fixture
def verdict(tmp_path, idle_mib):
    def run():
        status, output, mib = run_limited("trace", tmp_path, "-o", "/dev/null")
        assert status == 0
        assert mib - idle_mib < 400
        return output

    return run


def receive(peer):
    return [call(1, operation="recv", peer=peer)]


def test_a_dump_from_each_rank(tmp_path, verdict):
    for rank in range(RANKS):
        calls = [call(1, "completed"), call(1, "completed", "tp")] + [call(2)] * (rank != 5)
        groups = {"world": WORLD, "tp": [rank & ~1, rank | 1]}
        write_dump(tmp_path / f"{rank}.json", {rank: calls}, groups)
    assert "rank 5 never entered world all_reduce #2: it is alive but late" in verdict()


def test_dumps_that_spell_out_the_world_share_it(tmp_path, verdict):
    size = 4096
    groups = f', "groups": {{"world": {list(range(size))}}}}}'
    for rank in range(size - 1):
        dump = json.dumps({"version": 1, "entries": [call(1) | {"rank": rank, "id": 1}]})
        (tmp_path / f"{rank}.json").write_text(dump[:-1] + groups)
    assert f"rank {size - 1}, which left no dump" in verdict()


@pytest.mark.parametrize(
    ("calls_of", "phrase"),
    [
        (lambda rank: [call(1, "completed")], "every call in the dumps has completed"),
        (
            lambda rank: receive(rank + 1) if rank + 1 < RANKS else [call(1, "completed")],
            f"through {RANKS - 10} more waits, for rank {RANKS - 5}, which waits",
        ),
        (
            lambda rank: receive((rank + 1) % RANKS),
            f"ranks [0, 1, 2, 3, ..., {RANKS - 1}] wait for one another in a cycle",
        ),
        (
            lambda rank: receive(0) if rank else [receive(peer)[0] for peer in range(1, RANKS)],
            "ranks [0, 1] wait for one another in a cycle",
        ),
        (
            lambda rank: (
                [call(1, "completed")] + [call(2 + i) for i in range(0 if rank else CALLS)]
            ),
            "rank 1 never entered world all_reduce #2: it is alive but late",
        ),
        (lambda rank: [call(rank + 1)], "every member has entered"),
    ],
    ids=["healthy", "chain", "ring", "star", "one runs ahead", "each in another call"],
)
def test_many_ranks(tmp_path, verdict, calls_of, phrase):
    calls = {rank: calls_of(rank) for rank in range(RANKS)}
    write_dump(tmp_path / "all.json", calls, {"world": WORLD})
    assert phrase in verdict()


def test_clocks_that_are_set_along_a_chain_of_small_groups(tmp_path, verdict):
    order = [0, *range(RANKS - 1, 0, -1)]
    groups = {f"g{i}": order[i : i + 2] for i in range(RANKS - 1)}
    calls = {rank: [] for rank in order}
    for name, members in groups.items():
        for rank in members:
            calls[rank].append(call(1, "completed", name))
    write_dump(tmp_path / "all.json", calls, groups)
    assert "every call in the dumps has completed" in verdict()


def test_many_open_calls_in_a_deadlock(tmp_path, verdict):
    calls = {rank: [call(i + 1, group="ab"[rank]) for i in range(CALLS)] for rank in range(2)}
    write_dump(tmp_path / "all.json", calls, {"a": [0, 1], "b": [0, 1]})
    assert "ranks [0, 1] wait for one another in a cycle" in verdict()


def test_a_block_of_members_has_its_first_dimension_fastest(tmp_path, verdict):
    members = [3, {"first": 10, "shape": [2, 3], "strides": [1, 100]}]
    write_dump(tmp_path / "3.json", {3: [call(1)]}, {"world": members})
    assert "for rank 10, which left no dump" in verdict()
    assert "ranks [11, 110, 111, 210, 211]" in verdict()
