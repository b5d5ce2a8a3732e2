"""Megatron-Core, unchanged, beside its own initialiser; and the other GPU benchmarks' programs."""

import importlib.util

import gpu_calls
import gpu_overhead
import megatron_step
import pytest
import shared_gpu
from gpu_ranks import SIMULATED


@pytest.mark.skipif(not importlib.util.find_spec("numpy"), reason="Megatron-Core needs numpy")
@pytest.mark.parametrize("name", megatron_step.LAYOUTS)
def test_megatron_trains_as_on_its_own_groups_and_at_less_cost(name):
    layout = megatron_step.LAYOUTS[name]
    stock, plain, shared = (megatron_step.run(each, layout) for each in megatron_step.CONTENDERS)
    assert stock[-1].losses[-1] < stock[-1].losses[0] - 0.1
    for theirs, *ours in zip(stock, plain, shared, strict=True):
        for outcome in ours:
            assert outcome.losses == pytest.approx(theirs.losses, rel=1e-4)
            assert outcome.weights == pytest.approx(theirs.weights, rel=1e-4)
            assert all(outcome.cost[figure] <= theirs.cost[figure] for figure in theirs.cost)
        if SIMULATED:
            counts = [outcome.cost["communicators"] for outcome in (theirs, *ours)]
            assert counts[0] > counts[1] > counts[2]


@pytest.mark.whole_gpu
def test_start_up_takes_less_device_memory_than_a_device_mesh():
    ours, stock = map(gpu_overhead.memory_after_start_up, ("rankmesh", "torch"))
    assert 0 < ours < stock


@pytest.mark.simulated("repeats what the bundle measures on a real GPU anyway")
def test_the_overhead_benchmarks_measure_every_contender():
    contenders = ("torch", "torch()", "Group")
    large = gpu_overhead.call_times({"large": 1 << 20}, turns=2)
    assert {name: len(times) for name, times in large.items()} == {
        f"large/{contender}": 2 for contender in contenders
    }
    small = gpu_calls.host_times(turns=1)
    assert {f"gather, async/{contender}" for contender in contenders} < set(small)
    assert all(len(times) == 1 and times[0] > 0 for times in small.values())


@pytest.mark.simulated("repeats what the bundle measures on a real GPU anyway")
def test_the_benchmarks_of_a_shared_gpu_measure_every_contender():
    shapes = {"a.b": (8, 4), "a.c": (5,)}
    assert set(shared_gpu.update_times(shapes, turns=1)) == {
        "rankmesh",
        "handles",
        "buckets",
        "fused",
    }
    assert set(shared_gpu.update_times(shapes, turns=1, ipc=False)) == {"rankmesh"}
    assert set(shared_gpu.all_reduce_times(2, {"x": 8}, turns=1)) == {"x/gloo", "x/torch()"}
    assert shared_gpu.simulated_update(shapes, as_module=True, turns=1)["bytes_copied"] == 2048
