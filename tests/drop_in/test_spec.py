"""A spec beside Megatron's flags, and beside its initialiser's arguments."""

import os
import subprocess
import sys

import pytest
import torch.distributed as dist
from jobs import BACKEND, on_megatron

import rankmesh

EVERY_SIZE = [
    "{tp: 2, cp: 4, hcp: [2, 2], pp: 2, vpp: 2, ep: 2, etp: 1, optimizer_instances: 2,"
    " expert_optimizer_instances: 4, dynamic_cp: true, min_dynamic_cp: 2}",
    "{tp: 2, gtp: 2, ep: 2, etp: 1, egtp: 2, pp: 2, order: tp-cp-ep-pp-dp}",
]
# The spec, the flags, and what the error says of each.
CONTRADICTIONS = [
    ("mesh: {tp: 2}", "--tensor-model-parallel-size 1", "mesh.tp gives 2", "is 1"),
    ("mesh: {cp: 4, hcp: [4]}", "--hierarchical-context-parallel-sizes 2 2", "[4]", "is [2, 2]"),
    ("mesh: {tp: 2, gtp: 2}", "--tensor-parallel-num-weight-shards 2", "mesh.gtp gives 4", "is 2"),
    ("mesh: {pp: 2, vpp: 2}", "--num-virtual-stages-per-pipeline-rank 4", "mesh.vpp", "is 4"),
    ("mesh: {dynamic_cp: false}", "--dynamic-context-parallel", "gives False", "is True"),
    ("runtime: {timeout: 30s}", "--distributed-timeout-minutes 10", "gives 0.5", "is 10"),
    ("runtime: {device: cpu}", "--distributed-backend nccl", "runtime.device gives gloo", "nccl"),
]


def parsed(spec, flags):
    from megatron.training.arguments import parse_args

    rankmesh.megatron.install(spec)
    sys.argv = ["pretrain.py", *flags.split()]
    return vars(parse_args())


def test_the_spec_supplies_the_flags_that_plan_prints(spec):
    def body(_state):
        for mesh in EVERY_SIZE:
            path = spec(f"{{world_size: 32, mesh: {mesh}}}")
            flags = subprocess.check_output(
                ["rankmesh", "plan", path, "--megatron-args"], text=True
            )
            assert parsed(path, "") == parsed({}, flags) == parsed(path, flags) != parsed({}, "")
        args = parsed({"mesh": {"gtp": 2}}, "--tensor-model-parallel-size 4")
        return args["tensor_parallel_num_weight_shards"]

    assert on_megatron(1, body, initialise=False) == [8]


def test_a_flag_that_contradicts_the_spec_is_an_error_that_names_both(spec):
    def body(_state):
        for text, flags, *phrases in CONTRADICTIONS:
            with pytest.raises(rankmesh.SpecError) as refusal:
                parsed(spec(text), flags)
            for phrase in ["my mesh.yaml:1:", flags.split()[0], *phrases]:
                assert phrase in str(refusal.value)

    on_megatron(1, body, initialise=False)


def test_the_spec_supplies_the_initialisers_arguments_too():
    def body(state):
        state.initialize_model_parallel(pipeline_model_parallel_size=2)
        return (
            dist.get_process_group_ranks(state.get_tensor_model_parallel_group()),
            state.is_rank_in_position_embedding_group(),
        )

    mesh = {"tp": 2, "pp": 2, "order": "pp-tp", "position_embedding_stages": [1]}
    assert on_megatron(4, body, {"mesh": mesh})[:2] == [([0, 2], False), ([1, 3], True)]


def test_an_argument_that_contradicts_the_spec_is_an_error():
    cases = [
        (
            {"tp": 2},
            {"tensor_model_parallel_size": 1},
            "tp gives 2.*tensor_model_parallel_size is 1",
        ),
        ({"pp": 2, "vpp": 2}, {"virtual_pipeline_model_parallel_size": None}, "vpp gives 2.* is 1"),
        ({"dp": 4}, {"context_parallel_size": 2}, "dp gives 4.* is 2"),
        ({"tp": 2, "order": "dp-tp"}, {"order": "tp-dp"}, "order gives dp-tp.* is tp-dp"),
        ({"pp": 2, "embedding_stages": [0]}, {"get_embedding_ranks": None}, r"\[0\].* is \[0, 1\]"),
    ]

    def body(state):
        for mesh, arguments, message in cases:
            rankmesh.megatron.install({"mesh": mesh})
            dist.init_process_group(BACKEND)
            with pytest.raises(rankmesh.SpecError, match=message):
                state.initialize_model_parallel(**arguments)
            state.destroy_model_parallel()
            dist.destroy_process_group()

    on_megatron(4, body, initialise=False)


def test_megatrons_groups_follow_a_packed_placement():
    def body(state):
        host = os.environ["RANKMESH_HOST"] = f"host{int(os.environ['RANK']) % 2}"
        dist.init_process_group(BACKEND)
        state.initialize_model_parallel()
        hosts = [None, None]
        dist.all_gather_object(hosts, host, group=state.get_tensor_model_parallel_group())
        return dist.get_rank(), hosts == [host, host]

    spec = {
        "mesh": {"tp": 2},
        "groups": {"tp": {"within": "node"}},
        "cluster": {"placement": "pack"},
    }
    assert on_megatron(4, body, spec, initialise=False) == [(rank, True) for rank in (0, 2, 1, 3)]


def test_another_frameworks_mesh_is_refused_and_so_is_packing_without_sizes():
    def body(_state):
        with pytest.raises(rankmesh.SpecError, match=r"the spec has `mesh\.preset`"):
            rankmesh.megatron.install({"mesh": {"preset": "vllm"}})
        with pytest.raises(rankmesh.SpecError, match="write the sizes under `mesh`"):
            rankmesh.megatron.install({"cluster": {"placement": "pack"}})
        return True

    assert on_megatron(1, body, initialise=False) == [True]
