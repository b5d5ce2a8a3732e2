"""check_replicas on in-process ranks. jobs/check_replicas.py has DDP, DTensors and FSDP2."""

import pytest
import torch
from torch import nn

import rankmesh
from rankmesh import Shard
from rankmesh.testing import Fault, run_ranks


def findings(spec, weights_of):
    """The lines of the one message that all ranks get, after the first, or None if all is equal."""

    def body(pgs):
        try:
            pgs.check_replicas(weights_of(pgs))
        except rankmesh.MismatchError as error:
            pgs.world.barrier()
            return str(error)

    [message] = set(run_ranks(spec, body))
    return message and [line.strip() for line in message.splitlines()[1:] or [message]]


def marked(value, **marks):
    parameter = nn.Parameter(torch.tensor(float(value)))
    vars(parameter).update(marks)
    return parameter


def test_each_tensor_is_named_with_its_axes_and_the_odd_ranks_out():
    def weights(pgs):
        rank, tp = pgs.rank(), pgs.tp.rank()
        return {
            "equal": torch.ones(3),
            "one rank": torch.tensor(rank == 3),
            "over tp": torch.tensor(tp),
            "shard": Shard(torch.tensor([tp + 7 * (rank == 4)]), (2,), (tp,)),
        }

    assert findings({"world_size": 6, "mesh": {"tp": 2}}, weights) == [
        '"one rank" along dp and tp: it is unlike the others on rank 3 (tp 1, dp 1)',
        '"over tp" along tp: no value has a majority on ranks [0, 1, 2, 3, 4, 5]',
        '"shard" along dp: it is unlike the others on rank 4 (tp 0, dp 2)',
    ]


def test_no_tensor_is_left_out_of_the_message():
    def weights(pgs):
        return {str(i): torch.tensor(pgs.rank()) for i in range(50)}

    assert len(findings({"world_size": 2}, weights)) == 50


@pytest.mark.parametrize(
    "dtype",
    [torch.bool, torch.float8_e4m3fn, torch.bfloat16, torch.uint32, torch.float64, torch.cdouble],
)
def test_any_one_bit_is_seen_with_any_strides(dtype):
    def body(pgs):
        memory = torch.zeros(3, 4 * dtype.itemsize, dtype=torch.uint8)
        strided = memory.view(dtype)[:, 1::2].T
        weights = {"w": strided if pgs.rank() else torch.zeros_like(strided).contiguous()}
        pgs.check_replicas(weights)
        for bit in range(8 * dtype.itemsize):
            memory.zero_()[1, dtype.itemsize + bit // 8] = 1 << bit % 8
            with pytest.raises(rankmesh.MismatchError):
                pgs.check_replicas(weights)

    run_ranks({"world_size": 2}, body)


def test_equal_nans_are_equal():
    assert findings({"world_size": 2}, lambda _: {"w": torch.tensor(torch.nan)}) is None


def test_stages_may_use_one_name_for_different_weights_unless_it_is_a_shards():
    def weights(pgs):
        stage = torch.tensor([pgs.pp.rank()])
        return {"layers.0": stage, "tied": Shard(stage, (1,), (0,))}

    [line] = findings({"world_size": 4, "mesh": {"pp": 2}}, weights)
    assert line.startswith('"tied" along pp')


def test_shards_that_are_cut_differently_are_compared_where_they_overlap():
    def weights(pgs, wrong):
        values = torch.arange(6.0)
        values[wrong] += pgs.rank()
        first, last = [(0, 4), (3, 6)][pgs.rank()]
        return {"w": Shard(values[first:last], (6,), (first,))}

    assert findings({"world_size": 2}, lambda pgs: weights(pgs, 4)) is None
    assert len(findings({"world_size": 2}, lambda pgs: weights(pgs, 3))) == 1


def test_megatrons_marks_tell_shards_from_replicas():
    def weights(pgs, drift):
        tp, ep, stage = pgs.tp.rank(), pgs.ep.rank(), pgs.pp.rank()
        odd = drift * (pgs.rank() == 0)
        tied = marked(tp + drift * stage, tensor_model_parallel=True, shared_embedding=True)
        return {
            "column": marked(tp + stage, tensor_model_parallel=True),
            "expert": marked(ep + odd, tensor_model_parallel=True, allreduce=False),
            ("embedding", "head")[stage]: tied,
        }

    spec = {"world_size": 12, "mesh": {"tp": 2, "pp": 2, "ep": 2, "etp": 1}}
    assert findings(spec, lambda pgs: weights(pgs, 0)) is None
    tied, expert = findings(spec, lambda pgs: weights(pgs, 9))
    assert tied.startswith('"embedding" = "head" along pp')
    assert expert.startswith('"expert" along dp: it is unlike the others on rank 0')


def test_replicas_are_named_by_the_experts_axis_or_by_the_specs_own():
    def experts(pgs):
        return {"w": Shard(torch.tensor([pgs.rank() == 2]), (2,), (pgs.ep.rank(),))}

    [line] = findings({"world_size": 6, "mesh": {"ep": 2}}, experts)
    assert line.startswith('"w" along edp: it is unlike the others on rank 2')
    [line] = findings(
        {"mesh": {"axes": {"row": 2, "column": 2}}},
        lambda pgs: {"w": torch.tensor(pgs.coordinate("column"))},
    )
    assert line.startswith('"w" along column:')


def test_a_modules_buffers_are_compared_but_not_its_running_statistics():
    def model(pgs):
        module = nn.Sequential(nn.BatchNorm1d(2))
        module(torch.full((2, 2), float(pgs.rank())))
        module.register_buffer("scale", torch.tensor(pgs.rank()))
        module.register_buffer("cache", torch.tensor(pgs.rank()), persistent=False)
        return module

    [line] = findings({"world_size": 2}, model)
    assert line.startswith('"scale" along dp')


def test_each_mesh_checks_its_own_ranks():
    def body(pgs):
        with pytest.raises(rankmesh.ArgumentError, match="name one"):
            pgs.check_replicas({})
        pgs.mesh("ab"[pgs.rank() // 2]).check_replicas({"w": torch.tensor(pgs.rank() // 2)})

    run_ranks({"meshes": {"a": {"size": 2}, "b": {"size": 2, "offset": 2}}}, body)


@pytest.mark.parametrize(
    ("odd", "phrase"),
    [
        ({"w": torch.ones(2).half()}, "its replicas disagree: it is float16[2] on rank 1"),
        ({"w": torch.ones(2, device="meta")}, '"w" on rank 1 (dp 1): the tensor is on meta'),
        ({"w": "text"}, "the weight is a str"),
        (7, "on rank 1 (dp 1): it was given a int, not a module or a dict"),
    ],
)
def test_one_ranks_mistake_is_the_same_error_on_all(odd, phrase):
    [line] = findings({"world_size": 2}, lambda pgs: odd if pgs.rank() else {"w": torch.ones(2)})
    assert phrase in line


def test_a_rank_that_dies_is_named():
    def body(pgs):
        with pytest.raises(rankmesh.PeerError) as caught:
            pgs.check_replicas({"w": torch.ones(1)})
        return caught.value.verdict.culprits

    faults = [Fault("die", 1, operation="check_replicas")]
    assert run_ranks({"world_size": 3}, body, faults=faults) == [[1], None, [1]]
