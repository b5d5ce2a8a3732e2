import os

import pytest
from gpu_ranks import on_ranks
from support import full

import rankmesh

IN_ONE_BLOCK = {"SLURM_TOPOLOGY_ADDR_PATTERN": "block.node", "SLURM_TOPOLOGY_ADDR": "b1.node"}
APART = [[0], [1], [2]]


@pytest.mark.simulated("says what NVML reports")
@pytest.mark.parametrize(
    ("cliques", "variables", "domains"),
    [
        ([1, 2, 1], {}, [[0, 2], [1], [0, 2]]),
        ([0, 0, 0], IN_ONE_BLOCK, APART),
        ([1, 2, 1], {"NCCL_MNNVL_ENABLE": "0"}, APART),
        ([1, 2, 1], {"NCCL_MNNVL_CLIQUE_ID": "0x7"}, [[0, 1, 2]] * 3),
        ([1, 1, 1], {"NCCL_MNNVL_CLIQUE_ID": "-2"}, [[0, 1], [0, 1], [2]]),
        ([0, 0, 0], {"NCCL_MNNVL_UUID": "5"}, [[0, 1, 2]] * 3),
    ],
)
def test_a_ranks_domain_is_the_clique_that_nccl_would_use(cliques, variables, domains):
    def body(rank):
        os.environ.update(variables, SIMGPU_CLIQUE=str(cliques[rank]), SIMGPU_RACK=str(rank // 2))
        with rankmesh.init({}, host=f"host{rank}") as pgs:
            return pgs.domain.ranks()

    assert on_ranks(3, body) == domains


def test_a_packed_rank_keeps_its_gpu_and_nccl_has_the_new_order():
    spec = {"groups": {"tp": {"within": "node"}}, "cluster": {"placement": "pack"}}

    def body(rank):
        device = full(0, 1).device
        with rankmesh.init(spec, tp=2, host=f"host{rank % 2}") as pgs:
            assert pgs.device() == device
            return pgs.world.all_gather(full(rank, 1)).tolist()

    assert on_ranks(4, body) == [[0, 2, 1, 3]] * 4
