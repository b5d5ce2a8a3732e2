import os
import re
import runpy
import signal
import sys
from pathlib import Path

import pytest
import torch
from gpu_ranks import SIMULATED, ledger, on_ranks
from support import full, nccl_of, on_mesh

import rankmesh

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_a_spare_joins_the_communicators_behind_the_handles(fate):
    def body(pgs):
        kept = nccl_of(pgs.dp.torch())

        def step():
            kept.allreduce([x := full(pgs.rank(), 2)]).wait()
            pgs.tp.all_reduce_async(x).synchronize()
            pgs.world.barrier()
            return x.tolist()

        def split():
            return torch.distributed.split_group(pgs.world.torch(), [[0, 3], [1, 2]])

        if pgs.generation() == 0:
            step()
            split()
            pgs.world.cpu().barrier()
            if pgs.rank() == 0:
                os.kill(os.getpid(), fate)
            pgs.set_timeout(2)
            with pytest.raises(rankmesh.CommunicationError, match="rank 0"):
                step()
            assert pgs.regroup().lost == [0]
            assert not SIMULATED or ledger()["communicators"] == 0
            pgs.set_timeout(60)
        split().allreduce([ones := full(1, 1)]).wait()
        return step(), ones.item()

    assert on_mesh(5, body, runtime={"spares": 1}, victims=[0], tp=2) == [([6, 6], 2)] * 4


def test_the_example_ends_with_the_weights_of_an_undisturbed_run(capfd, monkeypatch):
    monkeypatch.setenv("RANKMESH_SPEC", str(EXAMPLES / "recover.yaml"))

    def digests(victim, *loss):
        def run(_rank):
            sys.argv[1:] = loss
            runpy.run_path(str(EXAMPLES / "recover.py"))
            sys.stdout.flush()
            assert torch.cuda.max_memory_allocated() > 0

        on_ranks(5, run, victims=[victim])
        return re.findall(r"digest (\w{16})", capfd.readouterr().out)

    undisturbed = digests(4)
    assert undisturbed == undisturbed[:1] * 4
    assert digests(2, "2", "5") == undisturbed
