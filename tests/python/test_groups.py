"""The binding, on in-process ranks. What the operations compute is the contract suite's matter."""

import json
import traceback
from dataclasses import dataclass
from datetime import timedelta
from fractions import Fraction

import pytest
import torch
import torch.distributed as dist

import rankmesh
from rankmesh.testing import DeadlockError, Fault, RankError, run_ranks


def on_three(body):
    return run_ranks(
        {"world_size": 3, "groups": {"g": {"ranks": [[2, 0, 1]]}}}, lambda pgs: body(pgs["g"])
    )


def rows(member):
    return torch.arange(6).view(3, 2) + 10 * member


@pytest.mark.parametrize("suffix", ["", "_async"])
def test_every_operation(suffix):
    def body(group):
        def run(name, *arguments, **options):
            result = getattr(group, name + suffix)(
                *arguments, **options, timeout=timedelta(minutes=1)
            )
            return result.wait() if suffix else result

        def check(actual, expected):
            torch.testing.assert_close(actual, expected)

        me, all_rows = group.rank(), [rows(member) for member in range(3)]
        run("all_reduce", (x := rows(me))[:, 0], op=dist.ReduceOp.MAX)
        check(x, torch.stack([rows(2)[:, 0], rows(me)[:, 1]], 1))
        run("all_reduce_fused", pair := [rows(me), rows(me)], "min")
        check(pair, [rows(0), rows(0)])
        run("reduce", x := rows(me), 1)
        check(x, sum(all_rows) if me == 1 else rows(me))
        run("broadcast", x := rows(me), rankmesh.GlobalRank(2))
        check(x, rows(0))
        run("barrier")
        run("all_gather", rows(me), dim=1, out=(x := torch.empty(3, 6, dtype=torch.long)))
        check(x, torch.cat(all_rows, 1))
        check(run("all_gather_v", rows(me)[:me]), [rows(i)[:i] for i in range(3)])
        check(run("reduce_scatter", rows(me), sizes=[2, 0, 1]), sum(all_rows).split([2, 0, 1])[me])
        check(run("gather", rows(me), 2), all_rows if me == 2 else [])
        check(run("scatter", all_rows if me == 0 else None, 0), rows(me))
        check(run("all_to_all", rows(me), send_sizes=[1, 1, 1]), torch.stack(all_rows)[:, me])
        check(run("all_to_all", list(rows(me))), [each[me] for each in all_rows])
        check(run("ring_shift", rows(me), -1), rows(group.next()))
        run(
            "exchange",
            [
                rankmesh.Transfer.send(rows(me), group.next()),
                rankmesh.Transfer.recv(x := rows(9), group.prev()),
            ],
        )
        check(x, rows(group.prev()))
        check(run("broadcast_dict", {"a": rows(1)} if me == 1 else None, 1), {"a": rows(1)})
        assert run("all_gather_object", Fraction(me, 7)) == [0, Fraction(1, 7), Fraction(2, 7)]
        assert run("broadcast_object", [{me}] if me == 1 else lambda: None, 1) == [{1}]
        assert run("gather_object", [me], 0) == ([[0], [1], [2]] if me == 0 else [])
        assert (
            run("scatter_object", [b"a", None, 1j] if me == 2 else None, 2) == [b"a", None, 1j][me]
        )
        if me == 0:
            (
                run("send", rows(5), 1),
                run("send_dict", {"b": rows(6)}, 1),
                run("send_object", range(4), 1),
            )
        if me == 1:
            run("recv", x, 0)
            check([x, run("recv_dict", 0)], [rows(5), {"b": rows(6)}])
            assert run("recv_object", 0) == range(4)
        return me

    assert on_three(body) == [1, 2, 0]


def test_refusals_leave_the_group_usable():
    def body(group):
        for call, phrase in [
            (lambda: group.all_reduce(rows(0), "mean"), "avg"),
            (lambda: group.barrier(timeout=float("nan")), "timeout"),
            (lambda: group.broadcast(rows(0), 3), "root"),
            (lambda: group.all_gather_object(lambda: None), "cannot be pickled"),
        ]:
            with pytest.raises(rankmesh.ArgumentError, match=phrase):
                call()
        return group.all_gather_object(group.rank())

    assert on_three(body) == [[0, 1, 2]] * 3


def test_the_collection_and_its_controls():
    def body(pgs):
        assert repr(pgs.tp).startswith("<Group tp [")
        assert pgs.intra_dp_cp == pgs.dp_cp != pgs.dp_cp.cpu()
        assert pgs.is_first_stage() == hasattr(pgs, "pos_embd") == (pgs.coordinates().pp == 0)
        pgs.set_timeout(7)
        pgs.set_timing(True)
        pgs.set_checks(nan=True, mismatch=True)
        assert (pgs.tp.cpu().timeout(), pgs.pp.checks()["nan"]) == (timedelta(seconds=7), True)
        with pytest.raises(rankmesh.NanError, match="tp all_reduce"):
            pgs.tp.all_reduce(torch.tensor(float("nan")))
        whole = rankmesh.Hierarchy([pgs.tp, pgs.pp]).all_gather(torch.tensor([pgs.rank()]))
        assert whole.tolist() == pgs.world.ranks() == [0, 1, 2, 3]
        assert json.loads(pgs.dump_trace())["entries"] == pgs.trace()
        assert pgs.tp.trace()[-1]["duration_ms"] > 0
        return (
            pgs.new_group("ends", [3, 0]).broadcast_object(pgs.rank(), 0)
            if pgs.rank() in (0, 3)
            else None
        )

    assert run_ranks(None, body, tp=2, pp=2) == [3, None, None, 3]


def test_several_meshes():
    def body(pgs):
        own = pgs.mesh("a" if "a.world" in pgs else "b")
        return own.world.ranks(), own.coordinates().tp

    meshes = {"a": {"size": 1}, "b": {"offset": 1, "size": 2, "tp": 2}}
    assert run_ranks({"meshes": meshes}, body) == [([0], 0), ([1, 2], 0), ([1, 2], 1)]


def test_autograd():
    def body(group):
        x = torch.ones(1, requires_grad=True)
        (rankmesh.autograd.all_gather(group, x, 0) @ torch.tensor([1.0, 2, 3])).backward()
        return x.grad.item() / (group.rank() + 1)

    assert on_three(body) == [3, 3, 3]


def test_remote_calls_carry_data_and_never_pickle():
    def body(group):
        group.serve("echo", lambda *arguments, **keywords: (arguments, keywords))
        group.serve("invert", lambda: 1 / group.rank())
        value = {"a": [None, True, -(2**63), 0.5, "é\0", b"\xff"], 2: ((), [])}
        assert repr(group.call(group.next(), "echo", value, name=1)) == repr(
            ((value,), {"name": 1})
        )
        assert group.call_async(0, "echo", rows(1).t()).wait()[0][0].equal(rows(1).t())
        (loop := []).append(loop)
        for bad in [Fraction(1), {1}, 2**64, {(): 1}, loop]:
            with pytest.raises(rankmesh.ArgumentError):
                group.call(0, "echo", bad)
        error, *results = group.call_all("invert")
        assert (error.peer, error.function, error.reason) == (
            2,
            "invert",
            "ZeroDivisionError: division by zero",
        )
        with pytest.raises(rankmesh.RemoteError, match="takes 0 positional arguments"):
            group.call(1, "invert", 5)
        return results

    assert on_three(body) == [[1, 0.5]] * 3


def test_a_remote_error_carries_the_traceback_through_nested_calls():
    def parse_answer():
        return {}["missing"]

    def body(group):
        group.serve("reward", parse_answer)
        group.serve("relay", lambda: group.call(2, "reward"))
        with pytest.raises(rankmesh.RemoteError) as caught:
            group.call(1, "relay")
        return caught.value

    place = f'File "{__file__}", line {parse_answer.__code__.co_firstlineno + 1}, in parse_answer'
    for error in on_three(body):
        assert (
            error.traceback.count(place)
            == "".join(traceback.format_exception(error)).count(place)
            == 1
        )
        assert "Traceback" not in str(error)


def test_a_served_function_can_receive_an_argument_called_timeout():
    def body(group):
        group.serve("echo", lambda *given, **named: (given, named))
        keywords = rankmesh.Keywords(timeout="its own")
        expected = (({"a": 1},), {"k": 2, "timeout": "its own"})
        assert group.call(1, "echo", {"a": 1}, keywords, k=2, timeout=60) == expected
        assert group.call_async(1, "echo", {"a": 1}, keywords, k=2).wait() == expected
        assert group.call_all("echo", {"a": 1}, keywords, k=2) == [expected] * 3
        assert group.call_all_checked("echo", {"a": 1}, keywords, k=2) == [expected] * 3
        assert group.remote(lambda timeout: timeout, name="same", peer=0)(timeout="x") == "x"
        with pytest.raises(rankmesh.ArgumentError, match="'k' is given twice"):
            group.call(1, "echo", rankmesh.Keywords(k=1), k=2)
        with pytest.raises(rankmesh.ArgumentError, match="name must be a string"):
            group.call(1, "echo", rankmesh.Keywords({1: 1}))
        return group.call(1, "echo", timeout=60)

    assert on_three(body) == [((), {})] * 3


def test_the_decorator_and_its_hooks():
    def body(pgs):
        @pgs.dp.remote
        def whose():
            return pgs.rank()

        @pgs.dp.remote(
            preprocess=lambda f: (f.numerator, f.denominator), postprocess=str, timeout=30
        )
        def plus_rank(numerator, denominator):
            return Fraction(numerator, denominator) + pgs.rank()

        return whose(), plus_rank(Fraction(1, 3))

    assert run_ranks({"world_size": 2}, body) == [(1, "4/3"), (0, "1/3")]


@dataclass
class Scorer:
    group: rankmesh.Group
    bias: int

    @rankmesh.remote(lambda self: self.group)
    def score(self, x):
        return x + self.bias


class LateScorer(Scorer):
    def __init__(self, group, bias):
        super().__init__(group, 0)
        self.bias = bias


def test_a_remote_method_runs_on_the_peers_own_object():
    def body(pgs):
        scorers = [Scorer(pgs.dp, 10 * pgs.rank()), LateScorer(pgs.dp, 100 * pgs.rank())]
        return [scorer.score(1) for scorer in scorers] if pgs.rank() == 0 else None

    assert run_ranks({"world_size": 2}, body) == [[11, 101], None]


def test_a_failure_names_its_rank_and_keeps_its_cause():
    def body(group):
        assert group.rank() != 0
        group.barrier()

    with pytest.raises(RankError, match=r"rank 2 .* threw: AssertionError") as caught:
        on_three(body)
    assert isinstance(caught.value.__cause__, AssertionError)


def test_deadlocks_and_injected_faults():
    with pytest.raises(DeadlockError, match="seed 5") as caught:
        run_ranks({"world_size": 2}, lambda pgs: pgs.dp.send(rows(0), pgs.dp.next()), seed=5)
    assert caught.value.verdict.cause == "cycle"

    def body(pgs):
        try:
            pgs.dp.barrier()
        except TimeoutError as error:
            return error.verdict.culprits

    assert run_ranks({"world_size": 2}, body, faults=[Fault("stall", rank=1)]) == [[1], None]


@pytest.mark.parametrize("hosts", ["abab", "abba", "aabb"])
@pytest.mark.parametrize("shared", [False, True])
def test_a_hierarchy_has_its_flat_groups_order_wherever_the_ranks_sit(hosts, shared):
    def body(pgs):
        mesh = pgs.mesh("trainer")
        flat_groups = [
            ([mesh.node, mesh.cross_node], mesh.world),
            ([pgs.node.cpu(), pgs.cross_node.cpu()], pgs.world),
            ([mesh.dp, mesh.tp], mesh.tp_dp),
            (pgs.levels("halves"), pgs["backwards"]),
        ]
        for levels, flat in flat_groups:
            gathered = rankmesh.Hierarchy(levels).all_gather(torch.tensor([pgs.rank()]))
            assert gathered.tolist() == flat.ranks()

    spec = {
        "meshes": {"trainer": {"size": 4, "tp": 2}},
        "groups": {
            "backwards": {"ranks": [[3, 2, 1, 0]]},
            "halves": {"split": "backwards", "sizes": [2, 2]},
        },
        "runtime": {"share_communicators": shared},
    }
    run_ranks(spec, body, hosts=list(hosts))
