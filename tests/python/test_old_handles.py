"""A handle from before a change either means what it did, or raises."""

import multiprocessing
import os
import signal
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import rankmesh as library


def test_meshes_and_dtensors_of_a_closed_collection_raise(rankmesh, spec):
    path = spec("{world_size: 2, runtime: {device: cpu}}")
    result = rankmesh(
        "run", path, "--", sys.executable, Path(__file__).parent / "jobs/old_handles.py"
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("is done") == 2


def lose_the_stores_host(process, port):
    os.environ.update(
        RANK=str(process), WORLD_SIZE="3", MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port)
    )
    with library.init({"runtime": {"device": "cpu", "timeout": "60s", "spares": 1}}) as pgs:

        def stores():
            own = [group.torch().get_group_store() for group in (pgs.world, pgs.dp, pgs.dp.cpu())]
            return [*own, own[0].clone(), dist.distributed_c10d._get_default_store()]

        if pgs.generation() == 0:
            old = stores()
            pgs.world.barrier()
            if process == 0:
                os.kill(os.getpid(), signal.SIGKILL)
            pgs.regroup()
            for store in old:
                with pytest.raises(RuntimeError, match="lost with all its keys"):
                    store.add("count", 1)
        for number, store in enumerate(stores()):
            store.set(f"{number} {pgs.rank()}", str(process))
            assert store.get(f"{number} 0") == b"2"
        dist.all_reduce(total := torch.ones(1), group=dist.new_group([0, 1]))
        assert total.item() == 2


def test_a_store_that_was_lost_raises_and_torch_gets_the_new_one(port):
    context = multiprocessing.get_context("fork")
    processes = [context.Process(target=lose_the_stores_host, args=(n, port)) for n in range(3)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [-signal.SIGKILL, 0, 0]
