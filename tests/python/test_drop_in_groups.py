"""The groups of a program after rankmesh.install(), beside those of stock torch."""

import copy
import os
import threading
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from gpu_ranks import on_ranks
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor
from torch.testing._internal.distributed import fake_pg  # noqa: F401

import rankmesh
from rankmesh.testing import FakeRank, run_ranks

RANK_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE")
ADDRESS_VARIABLES = ("MASTER_ADDR", "MASTER_PORT")


def on_program(ranks, body, spec=None, *, stock=False, initialise=True):
    def be_rank(rank):
        if not stock:
            rankmesh.install(spec)
        if initialise:
            dist.init_process_group("gloo")
        result = body(rank)
        if dist.is_initialized():
            dist.destroy_process_group()
        return result

    return on_ranks(ranks, be_rank)


def name_of(group):
    return group.group_name.partition(":")[2] if isinstance(group, dist.ProcessGroup) else None


def describe(rank):
    return repr(rankmesh.megatron.groups()).split(" of ")[1].split(" on ")[0]


def without(*names):
    """Removes these variables, and returns the store's address."""
    address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    for name in names:
        del os.environ[name]
    return address


def by_tcp(rank, _file):
    host, port = without(*RANK_VARIABLES, *ADDRESS_VARIABLES)
    return {"init_method": f"tcp://{host}:{port}?rank={rank}&world_size=2"}


def by_own_store(rank, _file):
    store = dist.TCPStore(*without(*RANK_VARIABLES, *ADDRESS_VARIABLES), 2, is_master=rank == 0)
    return {"store": dist.PrefixStore("mine", store), "rank": rank, "world_size": 2}


def by_arguments(*absent, **variables):
    def arguments(rank, _file):
        without(*absent)
        os.environ.update(variables)
        return {"backend": "gloo", "rank": rank, "world_size": 2}

    return arguments


def with_gloo_options(_rank, _file):
    options = dist.ProcessGroupGloo._Options()
    options._devices = [dist.ProcessGroupGloo.create_device(interface="lo")]
    return {"backend": "gloo", "pg_options": options}


CALLS = {
    "no arguments": lambda *_: {},
    "capitals": lambda *_: {"backend": "GLOO", "group_name": "ignored"},
    "a backend for each device": lambda *_: {"backend": "cpu:gloo", "init_method": "env://"},
    "gloo for two devices": lambda *_: {"backend": "cpu:gloo,cuda:gloo"},
    "a very long timeout": lambda *_: {"timeout": timedelta(days=36500)},
    "gloo's options": with_gloo_options,
    "only an address, as under mp.spawn": by_arguments(*RANK_VARIABLES),
    "no RANK, as under Lightning": by_arguments("RANK"),
    "no WORLD_SIZE": by_arguments("WORLD_SIZE"),
    "variables of another job": by_arguments(RANK="5", WORLD_SIZE="8"),
    "a local rank of -1": by_arguments(LOCAL_RANK="-1"),
    "reversed ranks": lambda rank, _: {"rank": 1 - rank, "world_size": 2},
    "a file": lambda rank, file: {"init_method": f"file://{file}", "rank": rank, "world_size": 2},
    "a URL with the rank": by_tcp,
    "a store": by_own_store,
}


@pytest.mark.parametrize("call", CALLS)
def test_init_process_group_accepts_what_stock_torch_does(call, tmp_path):
    def run(stock):
        def body(rank):
            dist.init_process_group(**CALLS[call](rank, tmp_path / f"store{stock}"))
            assert (dist.group.WORLD.group_name == "rankmesh:world") != stock
            pair = dist.new_group([0, 1])
            dist.all_reduce(total := torch.tensor([dist.get_rank() + 1]), group=pair)
            dist.barrier()
            backends = dist.get_backend(), dist.get_backend(pair), dist.get_backend_config(pair)
            return dist.get_rank(), total.item(), backends, dist.group.WORLD.group_desc

        return on_program(2, body, stock=stock, initialise=False)

    assert run(stock=False) == run(stock=True)


def test_init_process_group_refuses_what_stock_torch_does():
    def body(_rank):
        with pytest.raises(ValueError, match="a store or an init_method"):
            dist.init_process_group("gloo", "env://", store=dist.HashStore(), rank=0, world_size=1)
        without(*RANK_VARIABLES)
        # Programs catch this to learn that no launcher has started them.
        with pytest.raises(ValueError, match="environment variable RANK expected"):
            dist.init_process_group("gloo")
        dist.init_process_group("gloo", rank=0, world_size=1)
        with pytest.raises(ValueError, match="twice"):
            dist.init_process_group("gloo", rank=0, world_size=1)

    on_program(1, body, initialise=False)


def test_what_stays_torchs_is_said(capfd):
    def body(_rank):
        dist.init_process_group("fake", store=dist.HashStore(), rank=0, world_size=8)
        assert not dist.new_group([0, 1]).group_name.startswith("rankmesh")
        dist.destroy_process_group()
        dist.init_process_group("gloo")
        dist.Backend.register_backend("mine", dist.ProcessGroupGloo, devices=["cpu"])
        assert not dist.new_group(backend="mine").group_name.startswith("rankmesh")

    on_program(1, body, initialise=False)
    errors = capfd.readouterr().err
    assert "runs on stock torch, since rankmesh does not support the backend fake" in errors
    assert "mine groups are left to torch, so a hang in one gets no verdict" in errors


def test_it_is_too_late_once_torch_is_initialised():
    def body(_rank):
        with pytest.raises(rankmesh.SetupError, match="before init_process_group"):
            rankmesh.install()

    on_program(1, body, stock=True)


def test_the_ranks_of_a_unit_test_leave_the_programs_job_alone():
    def use_and_destroy(_pgs=None):
        dist.destroy_process_group(dist.new_group())
        dist.destroy_process_group()

    def start_again(_pgs):
        use_and_destroy()
        dist.init_process_group("fake", store=dist.HashStore(), rank=0, world_size=8)
        dist.destroy_process_group()

    def body(_rank):
        run_ranks({"world_size": 2}, use_and_destroy)
        run_ranks({"world_size": 1}, start_again)
        with FakeRank({"world_size": 64}, rank=3):
            use_and_destroy()
        dist.all_reduce(total := torch.ones(1), group=(group := dist.new_group()))
        return total.item(), group.group_name

    assert on_program(2, body) == 2 * [(2, "rankmesh:group")]


def test_members_agree_on_names_although_they_have_had_different_groups():
    def body(rank):
        groups = [dist.new_group([0, 1], group_desc="Reward Model")]
        groups += [dist.new_group([1, 2], group_desc="Reward Model")]
        groups += [dist.new_group([0, 2], group_desc="world"), dist.new_group([2, 0])]
        if rank > 0:
            groups += [dist.new_group([1, 2], use_local_synchronization=True) for _ in range(2)]
        groups += [dist.split_group(split_ranks=[[2, 0], [1]], group_desc="halves")]
        groups += [dist.distributed_c10d._new_group_with_tag(pg_tag="compile")]
        assert dist.distributed_c10d._find_pg_by_ranks_and_tag("compile", [0, 1, 2]) is groups[-1]
        for group in filter(name_of, groups):
            dist.all_reduce(total := torch.tensor([rank]), group=group)
            assert total == sum(dist.get_process_group_ranks(group))
        return [name for name in map(name_of, groups) if name]

    first, _, last = on_program(3, body)
    assert first[:4] == ["reward_model", "world-2", "group", "halves"]
    assert last[:3] == ["reward_model-2", "world-2", "group"]
    assert (last[3][:6], last[4]) == ("group-", f"{last[3]}-2")


def test_a_device_mesh_gives_names_and_coordinates():
    def body(rank):
        seen = [describe(rank)]
        mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
        flat = mesh._flatten("all")
        seen += [describe(rank), *map(name_of, [*mesh.get_all_groups(), flat.get_group()])]
        mesh = DeviceMesh("cpu", [[0, 2], [1, 3]], mesh_dim_names=("node", "tp"))
        seen += [describe(rank), *map(name_of, mesh.get_all_groups())]
        DeviceMesh("cpu", [[0, 3], [1, 2]], mesh_dim_names=("a", "b"))  # No axes give this order.
        DeviceMesh("cpu", [0, 1], mesh_dim_names=("part",))
        return [*seen, describe(rank)]

    swapped = "rank 1 (mesh_node 1, mesh_tp 0)"
    expected = ["rank 1", "rank 1 (tp 1, dp 0)", "dp", "tp", "world", swapped, "node", "tp-2"]
    assert on_program(4, body)[1] == [*expected, swapped]


def test_a_device_mesh_that_starts_the_job_itself_gives_names_and_coordinates():
    def body(rank):
        mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
        return describe(rank), name_of(mesh["tp"].get_group()), name_of(mesh._flatten().get_group())

    assert on_program(4, body, initialise=False)[1] == ("rank 1 (tp 1, dp 0)", "tp", "world")


@pytest.mark.parametrize("in_later_job", [False, True])
def test_dtensors_that_stock_torch_saved_get_this_jobs_groups(tmp_path, in_later_job):
    whole = torch.arange(16.0).view(4, 4)

    def dtensors():
        dist.new_group([0, 1]), dist.new_group([2, 3])  # These have the members of tp.
        mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
        meshes = [mesh, mesh["tp"], mesh._flatten(), init_device_mesh("cpu", (2, 2))]
        return [
            distribute_tensor(whole, each, list(map(Shard, range(each.ndim)))) for each in meshes
        ]

    def load(rank):
        if in_later_job:
            dist.destroy_process_group()
            dist.init_process_group("gloo", f"file://{tmp_path}/store", rank=rank, world_size=4)
        for own, loaded in zip(dtensors(), torch.load(tmp_path / f"{rank}.pt"), strict=True):
            assert loaded.device_mesh.get_all_groups() == own.device_mesh.get_all_groups()
            assert torch.equal(loaded.full_tensor(), whole)
            assert torch.equal((loaded + own).full_tensor(), 2 * whole)

    on_program(4, lambda rank: torch.save(dtensors(), tmp_path / f"{rank}.pt"), stock=True)
    on_program(4, load)


def test_a_copy_of_a_destroyed_jobs_mesh_does_not_get_the_next_jobs_groups(tmp_path):
    def body(_rank):
        old = init_device_mesh("cpu", (1,))
        dist.destroy_process_group()
        dist.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
        with pytest.raises(RuntimeError, match="its rankmesh collection is closed"):
            copy.deepcopy(old).get_group()

    on_program(1, body)


def test_a_verdict_has_the_meshs_names_and_the_stalled_line():
    def load_batch():
        threading.Event().wait()

    def be_rank(rank):
        rankmesh.install()
        dist.init_process_group("gloo", timeout=timedelta(seconds=100))
        world = init_device_mesh("cpu", (4,), mesh_dim_names=("world",))
        tp = world._unflatten(0, (2, 1, 2), ("fsdp", "cp", "tp")).get_group("tp")
        dist.barrier(tp)
        if rank == 3:
            load_batch()
        if rank != 2:
            threading.Event().wait()
        dist.distributed_c10d._set_pg_timeout(timedelta(seconds=1), tp)
        with pytest.raises(RuntimeError) as failure:
            dist.all_reduce(torch.ones(1), group=tp)
        return str(failure.value)

    [message] = on_ranks(4, be_rank, victims=(0, 1, 3))
    assert "rank 3 (tp 1, fsdp 1) never entered tp all_reduce #2" in message
    assert "in load_batch" in message


DEEPSPEED = {"mesh": {"preset": "deepspeed", "num_pp": 2}, "groups": {"pipe": {"timeout": "77s"}}}


def test_a_presets_spec_names_unnamed_groups_and_gives_their_options():
    def body(rank):
        made = [dist.new_group(ranks) for ranks in ([0, 1], [2, 3], [0, 2], [1, 3], [0, 1, 3])]
        init_device_mesh("cpu", (2, 2), mesh_dim_names=("a", "b"))
        timeout = rankmesh.megatron.groups()["pipe"].timeout()
        return describe(rank), [name for name in map(name_of, made) if name], timeout

    names = ["data", "pipe", "group-5"]
    assert on_program(4, body, DEEPSPEED)[3] == ("rank 3 (data 1, pipe 1)", names, timedelta(0, 77))


@pytest.mark.parametrize("setter", ["_set_pg_timeout", "set_timeout"])
def test_a_program_changes_only_the_timeouts_that_the_spec_leaves_open(setter):
    if not hasattr(dist.distributed_c10d, setter):
        pytest.skip(f"this torch has no {setter}")

    def body(_rank):
        for name in ("mesh_loss_mesh", "mesh_other"):
            group = dist.new_group(group_desc=name)
            getattr(dist.distributed_c10d, setter)(timedelta(seconds=5), group)
        return [rankmesh.megatron.groups()[name].timeout().seconds for name in ("loss", "other")]

    spec = {"mesh": {"preset": "torchtitan"}, "groups": {"loss": {"timeout": "77s"}}}
    assert on_program(2, body, spec) == 2 * [[77, 5]]


def test_a_mesh_that_contradicts_the_spec_is_an_error_on_every_rank():
    def body(_rank):
        init_device_mesh("cpu", (2, 2), mesh_dim_names=("pipe", "data"))
        with pytest.raises(rankmesh.SpecError) as failure:
            init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "pipe"))
        return str(failure.value)

    for message in on_program(4, body, DEEPSPEED):
        assert "the group data of rank 0 is [0, 1], but the program makes it [0, 2]" in message


@pytest.mark.parametrize("stock", [True, False])
def test_each_rank_may_make_a_group_of_itself_alone(stock):
    def body(rank):
        dist.new_group([0, 1])
        groups = [dist.new_group([rank]), dist.new_group([1, 2])]
        totals = [torch.tensor([rank + 1]) for _ in groups]
        for total, group in zip(totals, groups, strict=True):
            if isinstance(group, dist.ProcessGroup):
                dist.all_reduce(total, group=group)
        return [total.item() for total in totals]

    assert on_program(3, body, stock=stock) == [[1, 1], [2, 5], [3, 5]]
