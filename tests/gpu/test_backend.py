"""What frameworks ask of the ProcessGroupNCCL in group.torch()."""

import datetime

import pytest
import torch
import torch.distributed as dist
import torch.distributed._symmetric_memory as symmetric
from gpu_ranks import ledger, on_ranks
from support import beside_stock_torch, cost, counts_nccl, full, nccl_of, on_mesh
from torch._C import _distributed_c10d as c10d

import rankmesh


def test_it_is_a_process_group_nccl_that_shares_the_groups_communicator():
    def body(pgs):
        group = pgs.dp.torch()
        backend = nccl_of(group)
        assert isinstance(backend, dist.ProcessGroupNCCL)
        assert (group.name(), dist.get_backend(group)) == ("nccl", "nccl")
        assert (backend._comm_ptr(), pgs.dp.is_initialized()) == (0, False)
        pgs.dp.all_reduce(full(1, 1))
        assert (communicator := backend._comm_ptr()) != 0
        dist.all_reduce(x := full(1, 2, 2)[:, 0], group=group)
        backend.allreduce([x]).wait()
        dist.all_reduce(on_cpu := torch.ones(1), group=group)
        assert (x.tolist(), on_cpu.item()) == ([4, 4], 2)
        assert (backend._comm_ptr(), group._get_sequence_number_for_group()) == (communicator, 3)
        assert not pgs.world.is_initialized()

    on_mesh(4, body, tp=2)


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_group_of_one_connects_only_to_hand_its_communicator_out(ranks):
    def body(pgs):
        group = pgs.tp.torch()
        dist.all_reduce(x := full(3, 1), group=group)
        dist.barrier(group)
        assert (x.item(), nccl_of(group)._is_initialized()) == (3, False)
        assert nccl_of(group)._comm_ptr() != 0

    on_mesh(ranks, body)


def test_the_checks_apply():
    def body(pgs):
        group = pgs.dp.torch()
        with pytest.raises(rankmesh.MismatchError, match=r"float32\[2\] on the GPU"):
            dist.all_reduce(full(1, 1 + pgs.rank()), group=group)
        with pytest.raises(rankmesh.NanError):
            nccl_of(group).allreduce([full("nan", 1)])
        dist.all_reduce(x := full(1, 1), group=group)
        assert x.item() == 2

    on_mesh(2, body, runtime={"checks": ["mismatch", "nan"]})


@pytest.mark.parametrize("ranks", [1, 2])
def test_premul_sum(ranks):
    def body(pgs):
        group, scale = pgs.dp.torch(), pgs.rank() + 1
        total = 4 * sum(range(1, ranks + 1))
        for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64):
            for device in ("cuda", "cpu"):
                for factor in (float(scale), torch.tensor([scale], dtype=dtype, device=device)):
                    op = dist._make_nccl_premul_sum(factor)
                    x = full(4, ranks, 2, dtype=dtype).to(device)
                    dist.reduce_scatter_tensor(share := x[0].clone(), x, op, group)
                    assert (share.tolist(), x.unique().item()) == ([total] * 2, 4)
                    dist.reduce(y := x.clone(), 0, op, group)
                    assert y.unique().item() == (total if pgs.rank() == 0 else 4)
                    dist.all_reduce(x[:, 0], op, group)
                    assert x.tolist() == [[total, 4]] * ranks
        with pytest.raises(rankmesh.ArgumentError, match="floating-point"):
            dist.all_reduce(full(1, 1).int(), dist._make_nccl_premul_sum(2.0), group)

    on_mesh(ranks, body)


def test_a_barrier_connects_so_that_a_memory_pool_can_be_registered():
    def body(pgs):
        for group in (pgs.dp.torch(), pgs.tp.torch()):
            dist.barrier(group)
            backend = nccl_of(group)
            # NCCL's allocator needs multicast.
            has_allocator = backend.supports_tensor_alloc(pgs.device())
            pool = torch.cuda.MemPool(backend.mem_allocator if has_allocator else None)
            with torch.cuda.use_mem_pool(pool):
                x = full(1, 1024)
            backend.register_mem_pool(pool)
            dist.all_reduce(x, group=group)
            assert x.unique().item() == group.size()
            backend.deregister_mem_pool(pool)
            del x
        pgs.world.barrier()
        assert pgs.world.is_initialized()

    on_mesh(2, body)


@pytest.mark.parametrize("torch_first", [False, True])
def test_split_group_gives_a_lazy_checked_group(torch_first):
    def body(rank):
        if torch_first:
            dist.init_process_group("nccl", device_id=torch.device(torch.cuda.current_device()))
        with rankmesh.init({"runtime": {"checks": ["mismatch"]}}) as pgs:
            options = dist.ProcessGroupNCCL.Options()
            options.config.max_ctas = 3
            part = dist.split_group(pgs.world.torch(), [[0, 3], [1]], pg_options=options)
            assert isinstance(part, dist.ProcessGroup) == (rank != 2)
            if rank in (0, 3):
                assert dist.get_process_group_ranks(part) == [0, 3]
                assert nccl_of(part).options.config.max_ctas == 3
                with pytest.raises(rankmesh.MismatchError, match=r"world\.split0"):
                    dist.all_reduce(full(1, 1 + rank), group=part)
                dist.all_reduce(x := full(rank + 1, 2, 2)[:, 0], group=part)
                assert x.tolist() == [5, 5]
                dist.destroy_process_group(part)
                with pytest.raises(rankmesh.AbortedError, match="closed"):
                    part.allreduce([x])
            assert not pgs.world.is_initialized()
            halves = dist.split_group(pgs.world.torch(), [[0, 1], [2, 3]])
            dist.all_reduce(x := full(rank, 1), group=halves)
            assert x.item() == (1 if rank < 2 else 5)
            pgs.world.barrier()

    on_ranks(4, body)


def test_new_group_needs_no_outsider():
    def body(pgs):
        dist.barrier(pgs.world.torch())
        pair, on_cpu = dist.new_group([0, 1]), dist.new_group([0, 2], backend="gloo")
        if pgs.rank() < 2:
            dist.all_reduce(x := full(1, 1), group=pair)
            assert x.item() == 2
        if pgs.rank() != 1:
            dist.barrier(on_cpu)

    on_mesh(3, body)


def test_new_group_beside_a_default_group_that_the_program_has_bound():
    def body(pgs):
        dist.barrier(world := pgs.world.torch())
        world.bound_device_id = pgs.device()
        x = full(1, 1)
        for members in ([0, 1], [1, 2]):
            group = dist.new_group(members)
            if pgs.rank() in members:
                dist.all_reduce(x, group=group)
        return x.item()

    assert on_mesh(3, body) == [2, 3, 3]


def test_new_group_takes_the_gpu_of_the_job():
    def body(rank):
        device = torch.device("cuda", (rank + 1) % torch.cuda.device_count())
        with rankmesh.init(device=device) as pgs:
            pgs.world.torch()
            dist.all_reduce(x := full(1, 1), group=(made := dist.new_group()))
            assert (x.device, x.item()) == (device, 2)
            assert made.bound_device_id in (None, device)

    on_ranks(2, body)


def test_futures_and_hooks():
    def body(pgs):
        group, finished = pgs.dp.torch(), []
        group._enable_collectives_timing()
        group._register_on_completion_hook(finished.append)
        work = dist.all_reduce(full(1, 2, 2)[:, 0], group=group, async_op=True)
        doubled = work.get_future().then(lambda future: future.value()[0] * 2)
        assert doubled.wait().tolist() == [4, 4]
        assert work.get_future_result().wait() == c10d.WorkResult.SUCCESS.value
        assert nccl_of(group).get_error() == c10d.ErrorType.SUCCESS
        pgs.close()
        assert [info.op_type for info in finished] == [c10d.OpType.ALLREDUCE]

    on_mesh(2, body)


@pytest.mark.parametrize("ranks", [1, 3])
def test_a_batch_may_send_to_itself_and_takes_the_groups_communicator(ranks):
    def body(group):
        rank, arrived = group.rank(), full(-1, group.size(), 1)
        sent = full(rank, 1)
        with cost() as used:
            batch = [dist.P2POp(dist.isend, sent, peer, group) for peer in range(ranks)]
            batch += [dist.P2POp(dist.irecv, arrived[peer], peer, group) for peer in range(ranks)]
            for work in dist.batch_isend_irecv(batch):
                work.wait()
        assert arrived.flatten().tolist() == list(range(ranks))
        assert ranks == 1 or nccl_of(group)._comm_ptr() != 0
        return used

    for ours, stock in zip(*beside_stock_torch(ranks, body), strict=True):
        assert all(ours[name] <= stock[name] for name in stock), (ours, stock)


@counts_nccl
def test_a_ring_shift_and_an_exchange_without_links_take_the_groups_communicator():
    def body(pgs):
        with cost() as used:
            assert pgs.dp.ring_shift(full(pgs.rank(), 1)).item() == (pgs.rank() - 1) % 3
            both = [rankmesh.Transfer.send(full(1, 1), pgs.dp.prev())]
            both.append(rankmesh.Transfer.recv(full(0, 1), pgs.dp.next()))
            pgs.dp.exchange(both, links=False)
            assert both[1].tensor.item() == 1
        return used["communicators"]

    assert on_mesh(3, body) == [1] * 3


def test_each_group_has_a_store_of_its_own():
    def body(pgs):
        tp, dp = (
            dist.distributed_c10d._get_process_group_store(g.torch()) for g in (pgs.tp, pgs.dp)
        )
        for group, store in ((pgs.tp, tp), (pgs.dp, dp)):
            store.set(f"member {group.rank()}", str(pgs.rank()))
            assert list(map(int, store.multi_get(["member 0", "member 1"]))) == group.ranks()
        key = f"own {pgs.rank()}"
        assert tp.compare_set(key, "", "a") == b"a"
        tp.append(key, "b")
        assert (tp.get(key), tp.delete_key(key), tp.check([key])) == (b"ab", True, False)
        with pytest.raises(rankmesh.TimeoutError, match="never within 50ms"):
            tp.wait(["never"], datetime.timedelta(milliseconds=50))

    on_mesh(4, body, tp=2)


def test_symmetric_memory(monkeypatch):
    monkeypatch.setenv("TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES", "1")

    def body(pgs):
        for group in (pgs.tp, pgs.dp):
            own = symmetric.empty(4, device=pgs.device())
            handle = symmetric.rendezvous(own, group.torch())
            own.fill_(pgs.rank())
            group.barrier()
            seen = [handle.get_buffer(peer, (4,), own.dtype)[0].item() for peer in range(2)]
            assert seen == group.ranks()
            group.barrier()

    on_mesh(4, body, tp=2)


OPTIONS = {"cta_policy": "efficiency", "nvls_ctas": 4, "traffic_class": 3, "sharp": True}


def test_options_and_timeouts():
    def body(pgs):
        group = pgs.dp.torch()
        dist.barrier(group)
        config = nccl_of(group).options.config
        assert (config.cta_policy, config.nvls_ctas, config.collnet_enable) == (1, 4, 1)
        dist.distributed_c10d._set_pg_timeout(timeout := datetime.timedelta(seconds=7), group)
        assert pgs.dp.timeout() == nccl_of(group).options._timeout == timeout

    on_mesh(2, body, groups={"dp": {"nccl": OPTIONS}})


@counts_nccl
def test_options_reach_nccl_for_that_group_alone():
    def body(pgs):
        pgs.dp.connect()
        pgs.world.connect()
        return ledger()["made"]

    given = {"size": 2, "CTAPolicy": 1, "nvlsCTAs": 4, "trafficClass": 3, "collnetEnable": 1}
    assert on_mesh(2, body, groups={"dp": {"nccl": OPTIONS}})[0] == [given, {"size": 2}]


def test_groups_with_equal_members_and_options_can_share_a_communicator():
    def body(pgs):
        for name in ("tp", "dp", "dp_cp", "tp_cp", "mp"):
            pgs[name].all_reduce(x := full(1, 1))
            assert x.item() == 2
        return len(
            {nccl_of(pgs[n].torch())._comm_ptr() for n in ("tp", "dp", "dp_cp", "tp_cp", "mp")}
        )

    own_options = {"mp": {"nccl": {"max_ctas": 2}}}
    assert on_mesh(4, body, own_options, {"share_communicators": True}, tp=2) == [3] * 4
    assert on_mesh(4, body, own_options, tp=2) == [5] * 4
