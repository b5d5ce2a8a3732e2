"""Programs that call Megatron-Core's initialiser themselves."""

import gc
import inspect
import itertools
import os
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from gpu_ranks import SIMULATED, ledger
from jobs import BACKEND, DEVICE, beside_stock, on_megatron
from pretrain_job import ON_CPU

import rankmesh
from rankmesh.megatron import groups

LAYOUTS = [
    {"tensor_model_parallel_size": 2, "order": "dp-tp"},
    {"pipeline_model_parallel_size": 4, "virtual_pipeline_model_parallel_size": 2},
    {"pipeline_model_parallel_size": 4, "get_embedding_ranks": lambda ranks: ranks[1:3]},
    {"context_parallel_size": 4, "hierarchical_context_parallel_sizes": [2, 2]},
    {"expert_model_parallel_size": 2, "num_distributed_optimizer_instances": 2},
    {"num_distributed_optimizer_instances": 2, "expert_num_distributed_optimizer_instances": 4},
    {"gtp_remat_size": 2, "expert_gtp_remat_size": 4},
    {"expert_model_parallel_size": 2, "create_separate_param_all_gather_groups": True},
]
# Its barriers name a GPU.
LAYOUTS += [] if ON_CPU else [{"tensor_model_parallel_size": 2, "dynamic_context_parallel": True}]
BEYOND_A_SPEC = {
    "gtp_remat_size": 2,
    "context_parallel_size": 2,
    "gtp_remat_num_sequence_shards": 2,
}


def plain(value):
    if isinstance(value, dist.ProcessGroup):
        return dist.get_process_group_ranks(value), dist.get_backend(value), value.group_desc
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(plain, value))
    return value if isinstance(value, int | str | None) else type(value).__name__


def answers(state):
    """Of every getter, with every setting of its switches."""
    found = {}
    for name, getter in inspect.getmembers(state, inspect.isfunction):
        parameters = inspect.signature(getter).parameters.values()
        if not name.startswith(("get_", "is_")) or any(p.default is p.empty for p in parameters):
            continue
        switches = [p.name for p in parameters if isinstance(p.default, bool)]
        for values in itertools.product([False, True], repeat=len(switches)):
            try:
                found[name, values] = plain(getter(**dict(zip(switches, values, strict=True))))
            except (AssertionError, KeyError) as error:
                found[name, values] = repr(error)
    return found


def test_every_getter_answers_as_on_stock_groups():
    def body(state):
        found = []
        for layout in [*LAYOUTS, BEYOND_A_SPEC]:
            collection = state.initialize_model_parallel(**layout)
            found.append((answers(state), plain(vars(collection))))
            dist.barrier()
            state.destroy_model_parallel()
        return found

    ours, stock = beside_stock(4, body)
    assert len(stock[0][0][0]) > 100
    assert ours == stock


def test_each_group_is_the_plans_under_its_fields_name_and_connects_on_first_use():
    def body(state):
        for layout in LAYOUTS:
            collection, pgs = state.initialize_model_parallel(**layout), groups()
            for name in set(pgs.names()) & set(pgs.plan().group_names()):
                assert pgs[name].ranks() == pgs.plan().group_of(name, pgs.rank()), (layout, name)
            for field, made in vars(collection).items():
                if field in pgs and isinstance(made, dist.ProcessGroup):
                    assert made is pgs[field].torch(), (layout, field)
            assert not [name for name in pgs.names() if name.islower() and "_group" in name]
            assert pgs.coordinates().dp == state.get_data_parallel_rank()
            assert not pgs.tp_dp_cp.is_initialized() or pgs.tp_dp_cp.size() == 1
            state.destroy_model_parallel()

        state.initialize_model_parallel(2)
        twin = state.get_data_parallel_group_gloo(with_context_parallel=True)
        dist.all_reduce(total := torch.tensor([dist.get_rank()]), group=twin)
        assert not groups().dp_cp.is_initialized()
        return total.item(), [(each["group"], each["operation"]) for each in groups().trace()][-1]

    assert on_megatron(4, body) == [(total, ("dp_cp.cpu", "all_reduce")) for total in (2, 4, 2, 4)]


def test_a_layout_that_no_spec_can_say_runs_without_a_plan():
    def body(state):
        state.initialize_model_parallel(**BEYOND_A_SPEC)
        with pytest.raises(rankmesh.Error, match="has no plan"):
            groups().coordinates()
        return groups().cp.all_gather_object(dist.get_rank()), repr(groups())[:33]

    assert on_megatron(4, body)[3] == ([2, 3], "<ProcessGroupCollection of rank 3")


def held():
    gc.collect()
    tables = dist.distributed_c10d._world
    return {
        "threads": len(os.listdir("/proc/self/task")),
        "descriptors": len(os.listdir("/proc/self/fd")),
        "tables": [len(each) for each in (tables.pg_map, tables.pg_group_ranks, tables.tags_to_pg)],
        "communicators": ledger()["communicators"] if SIMULATED else None,
    }


def settled(expected):
    """Idle threads take a moment to end."""
    deadline = time.monotonic() + 15
    while (found := held())["threads"] != expected["threads"] and time.monotonic() < deadline:
        time.sleep(0.2)
    return found


@pytest.mark.parametrize("whole", [False, True], ids=["model parallel", "the world too"])
def test_destroying_and_initialising_again_leaks_nothing(whole):
    def cycle(state, layout):
        state.initialize_model_parallel(**layout)
        dist.all_reduce(x := torch.ones(1, device=DEVICE), group=state.get_model_parallel_group())
        assert x.item() == 2
        dist.barrier(state.get_data_parallel_group_gloo())
        groups()["own"].barrier()
        dist.barrier(other := dist.new_group(backend="gloo"))
        dist.destroy_process_group(other)
        state.destroy_model_parallel()
        assert groups().names() == ["world"]
        if whole:
            dist.destroy_process_group()
            dist.init_process_group(BACKEND)
        dist.barrier()

    def body(state):
        layouts = [{"tensor_model_parallel_size": 2}, {"pipeline_model_parallel_size": 2}]
        for layout in layouts:
            cycle(state, layout)
        time.sleep(3)
        before = held()
        dist.barrier()
        for layout in layouts * 4:
            cycle(state, layout)
        after = settled(before)
        dist.barrier()
        return before, after

    for before, after in on_megatron(4, body, {"groups": {"own": {"axes": ["tp", "dp"]}}}):
        # A rank opens its control connection to each of its 3 peers when a wait first takes long.
        assert after.pop("descriptors") <= before.pop("descriptors") + 3
        assert after == before


def test_groups_from_outside_the_initialiser_are_ours_too():
    def body(state):
        from megatron.core.hyper_comm_grid import HyperCommGrid

        state.initialize_model_parallel()
        made = [dist.new_group([2, 0]), dist.new_group([1, 2]), dist.new_group([0, 2])]
        made += [
            dist.new_group([dist.get_rank()]),
            HyperCommGrid([2, 2], ["tp", "dp"]).create_pg("dp"),
            dist.init_device_mesh(DEVICE, (2, 2)).get_group(1),
            state.create_all_gather_groups()[0],
            state.create_all_gather_groups()[0],
        ]
        with pytest.raises(ValueError, match="from 0 to 3"):
            dist.new_group([0, 4])
        totals = []
        for group in made:
            if group != dist.GroupMember.NON_GROUP_MEMBER:
                assert group.group_name.startswith("rankmesh:")
                dist.all_reduce(x := torch.tensor([dist.get_rank()], device=DEVICE), group=group)
                totals.append(x.item())
        return totals

    assert on_megatron(4, body)[2:] == [[2, 3, 2, 2, 2, 5, 6, 6], [3, 4, 5, 6, 6]]


def test_megatrons_timeouts_keep_their_effect():
    def timeouts():
        pgs = groups()
        return [each.timeout().seconds for each in (pgs.world, pgs.tp, pgs.dp.cpu(), pgs.pp)]

    def body(state):
        dist.init_process_group(BACKEND, timeout=timedelta(minutes=7))
        state.initialize_model_parallel(2, distributed_timeout_minutes=3)
        at_first = timeouts()
        state.update_pg_timeout(timedelta(seconds=50))
        return at_first, timeouts()

    spec = {"groups": {"pp": {"timeout": "9s"}}}
    assert on_megatron(2, body, spec, initialise=False)[0] == ([420, 180, 180, 9], [50] * 4)
    spec = {"runtime": {"timeout": "40s"}}
    assert on_megatron(2, body, spec, initialise=False)[0] == ([40] * 4, [50] * 4)


def test_the_specs_runtime_options_apply():
    def body(state):
        state.initialize_model_parallel(2)
        tp = state.get_tensor_model_parallel_group()
        assert tp is state.get_model_parallel_group()
        assert groups().dp.is_initialized()
        with pytest.raises(
            RuntimeError, match=r"mp all_reduce on rank . \(tp ., dp .\).*float32\[2\]"
        ):
            dist.all_reduce(torch.ones(1 + tp.rank(), device=DEVICE), group=tp)
        state.destroy_model_parallel()
        return groups().names()

    runtime = {"checks": ["mismatch"], "connect": "eager", "share_communicators": True}
    assert on_megatron(4, body, {"runtime": runtime}) == [["world"]] * 4
