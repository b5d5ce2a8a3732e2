import os

import pytest
from gpu_ranks import on_ranks
from support import full

import rankmesh


@pytest.mark.simulated("says what NVML reports")
@pytest.mark.parametrize(
    ("cliques", "domains"),
    [([1, 2, 1], [[0, 2], [1], [0, 2]]), ([0, 0, 0], [[0], [1], [2]])],
)
def test_a_ranks_domain_is_its_fabrics_clique(cliques, domains):
    def body(rank):
        os.environ["SIMGPU_CLIQUE"] = str(cliques[rank])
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
