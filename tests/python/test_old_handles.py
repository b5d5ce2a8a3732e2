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


def lose_a_member_of_a_new_group(process, port):
    os.environ.update(
        RANK=str(process), WORLD_SIZE="3", MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port)
    )
    with library.init({"runtime": {"device": "cpu", "timeout": "60s", "spares": 1}}) as pgs:
        group = pgs.new_group("pair", [0, 1])
        if pgs.generation() == 0:
            group.torch().get_group_store().add("count", 10)
            group.barrier()
            if process == 1:
                os.kill(os.getpid(), signal.SIGKILL)
            pgs.regroup()
        store = group.torch().get_group_store()
        store.add("count", 1)
        group.barrier()
        assert store.add("count", 0) == 2


def exit_codes(body, port):
    context = multiprocessing.get_context("fork")
    processes = [context.Process(target=body, args=(n, port)) for n in range(3)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return [process.exitcode for process in processes]


def test_a_store_that_was_lost_raises_and_torch_gets_the_new_one(port):
    assert exit_codes(lose_the_stores_host, port) == [-signal.SIGKILL, 0, 0]


def test_a_newcomer_shares_a_new_groups_store_with_the_survivors(port):
    assert exit_codes(lose_a_member_of_a_new_group, port) == [0, -signal.SIGKILL, 0]
