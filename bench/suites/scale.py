"""What starting and planning cost, as jobs grow."""

import math
from collections.abc import Iterator

from measuring import NATIVE, PYTHON, measure
from rows import Row


def start_up() -> Iterator[Row]:
    found = measure(*PYTHON, "start_up")
    yield Row(
        "start-up of 32 ranks, vs Megatron", found["time/rankmesh"], found["time/megatron"], 10
    )
    yield Row(
        "start-up of 32 ranks, vs DeviceMesh", found["time/rankmesh"], found["time/device_mesh"], 3
    )
    for held, limit in [("threads", 10), ("descriptors", 35)]:
        yield Row(f"{held} of a rank, vs a limit", found[f"{held}/rankmesh"], limit, 1, "")
        yield Row(
            f"{held} of a rank, vs Megatron",
            found[f"{held}/rankmesh"],
            found[f"{held}/megatron"],
            None,
            "",
        )


def collection() -> Iterator[Row]:
    large, huge = (measure(NATIVE, "collection", world) for world in (1 << 14, 1 << 20))
    yield Row(
        "collection at 16,384 ranks, vs Megatron",
        large["time/rankmesh"],
        measure(*PYTHON, "fake_megatron")["time/megatron"],
        1000,
    )
    allowed = large["memory/rankmesh"] / 1e6 + 10
    yield Row(
        "memory at 1,048,576 ranks, vs 16,384 and 10 MB",
        huge["memory/rankmesh"] / 1e6,
        allowed,
        1,
        "MB",
    )


def rendezvous() -> Iterator[Row]:
    few, many = (measure(NATIVE, "rendezvous", world) for world in (256, 2048))
    for figure, target, unit in [("calls", 1, ""), ("bytes", None, "B")]:
        yield Row(
            f"rendezvous store {figure} a rank at 2,048, vs 256",
            many[f"{figure}/rankmesh"],
            few[f"{figure}/rankmesh"],
            target,
            unit,
        )


def connections() -> Iterator[Row]:
    few, many = (measure(NATIVE, "connections", world) for world in (64, 256))
    ours = few["sockets/rankmesh"]
    yield Row("world sockets a rank at 64, vs a full mesh", ours, few["sockets/gloo"], None, "")
    logarithmic = ours * math.log2(256) / math.log2(64)
    name = "world sockets a rank at 256, vs logarithmic growth"
    yield Row(name, many["sockets/rankmesh"], logarithmic, 1, "")


def in_process() -> Iterator[Row]:
    yield Row(
        "test with 64 in-process ranks, vs a limit",
        measure(NATIVE, "in_process")["64/rankmesh"],
        0.1,
        1,
    )


def packing() -> Iterator[Row]:
    for case, figure in measure(NATIVE, "packing", 131_072).items():
        yield Row(f"pack 131,072 ranks, {case}, vs a limit", figure, 1, 1, "s")
