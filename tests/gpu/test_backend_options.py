"""Nothing that a framework asks of the backend is dropped, or goes past the group."""

import datetime
import time

import pytest
import torch
import torch.distributed as dist
from support import full, nccl_of, needs_torch, on_mesh

import rankmesh


def test_what_would_change_the_communicator_behind_the_group_is_refused():
    def body(pgs):
        group = pgs.dp.torch()
        backend = nccl_of(group)
        dist.barrier(group)
        assert not backend.supports_shrinking
        with pytest.raises(rankmesh.ArgumentError, match=r"shrink_group; use the collection's"):
            backend.shrink([1])
        with pytest.raises(rankmesh.ArgumentError, match="merge_remote_group"):
            group.merge_remote_group(dist.HashStore(), 4)
        with pytest.raises(rankmesh.ArgumentError, match="_group_start"):
            backend._group_start()
        with pytest.raises(NotImplementedError), dist._time_estimator(group, pgs.device()):
            pass
        dist.all_reduce(x := full(1, 1), group=group)
        return x.item()

    assert on_mesh(2, body) == [2, 2]


@needs_torch("2.16", "a call's config, and encryption_psk")
def test_newer_options_are_passed_on_or_refused():
    def body(pgs):
        group, x = pgs.dp.torch(), full(1, 2)
        for call in (dist.all_reduce, lambda x, **rest: dist.broadcast(x, 0, **rest)):
            with pytest.raises(rankmesh.ArgumentError, match="`config` is not supported"):
                call(x, group=group, config={"max_ctas": 2})
        options = dist.ProcessGroupNCCL.Options()
        options.encryption_psk = "k" * 32
        part = dist.split_group(group, [[0, 1]], pg_options=options)
        assert nccl_of(part).options.encryption_psk == options.encryption_psk
        options.enable_reconfigure = True
        with pytest.raises(rankmesh.ArgumentError, match="enable_reconfigure"):
            dist.split_group(group, [[0, 1]], pg_options=options)
        assert not nccl_of(group).supports_window

    on_mesh(2, body)


@needs_torch("2.14", "gather_single")
def test_gather_into_one_tensor():
    def body(pgs):
        out = full(0, 3, 2).t() if pgs.rank() == 1 else None
        dist.gather_single(full(pgs.rank(), 3), out, dst=1, group=pgs.dp.torch())
        return out is not None and out.tolist()

    assert on_mesh(2, body) == [False, [[0] * 3, [1] * 3]]


def test_an_ephemeral_timeout_lasts_until_the_next_call_has_ended():
    def body(pgs):
        pgs.dp.barrier()
        pgs.dp.set_timeout(0.5)
        nccl_of(pgs.dp.torch())._add_ephemeral_timeout(datetime.timedelta(seconds=60))
        time.sleep(2 * pgs.rank())
        pgs.dp.barrier()
        pgs.dp.trace()
        while pgs.rank() == 1 and not pgs.has_failed():
            time.sleep(0.05)
        with pytest.raises(rankmesh.TimeoutError, match="after 500ms"):
            pgs.dp.barrier()

    on_mesh(2, body)


@pytest.mark.parametrize("variable", ["TORCH_NCCL_NAN_CHECK", "TORCH_DIST_NAN_CHECK"])
def test_torchs_nan_check(variable, monkeypatch):
    monkeypatch.setenv(variable, "1")

    def body(pgs):
        with pytest.raises(rankmesh.NanError):
            dist.all_reduce(full("nan", 1), group=pgs.dp.torch())

    on_mesh(2, body)


def test_a_work_has_its_duration_while_timing_is_on():
    def body(pgs):
        group = pgs.dp.torch()
        dist.barrier(group)
        group._enable_collectives_timing()
        work = dist.all_reduce(full(1, 1), group=group, async_op=True)
        work.wait()
        torch.cuda.synchronize()
        assert work._get_duration() > 0

    on_mesh(2, body)


@needs_torch("2.15", "abort hooks")
def test_torchs_hooks_are_called():
    def body(pgs):
        group, seen = pgs.dp.torch(), []
        group.register_pre_hook(1, lambda call: seen.append(call.name.name))
        group.register_abort_hook(2, lambda: seen.append("abort"))
        dist.all_reduce(full(1, 1), group=group)
        pgs.commit_step()
        pgs.dp.abort()
        return seen

    assert on_mesh(2, body) == [["ALLREDUCE", "abort"]] * 2
