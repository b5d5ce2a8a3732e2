"""Moving weights between layouts, and checking their replicas."""

import sys
from collections.abc import Iterator

import pretrain_job
from measuring import HERE, NATIVE, measure, own_network
from rows import Row


def reshard() -> Iterator[Row]:
    program = (sys.executable, HERE / "resharding.py")
    for size in "1.7B", "135M":
        found = measure(*program, "replicas", size, ranks=2)
        name = f"{size}, check_replicas, vs reading the weights once"
        yield Row(name, found["rankmesh"], found["read"], 0.5)
    for size, half in [("1.7B", 2), ("135M", 4)]:
        found = measure(*program, "fsdp_to_tp", size, ranks=2 * half)
        for peer, label, target in [
            ("gather", "gather and broadcast", 3),
            ("checkpoint", "a checkpoint", 5),
            ("flat", "one flat buffer", 0.77),
        ]:
            yield Row(
                f"{size}, FSDP {half} to tp {half}, vs {label}",
                found["rankmesh"],
                found[peer],
                target,
            )
    # On bare loopback the wire is a copy by the same cores that pack, which no real link is.
    throttle = "tc qdisc add dev lo root tbf rate 10gbit burst 1mb latency 50ms"
    if namespace := own_network(throttle):
        found = measure(*program, "fsdp_to_tp", "135M", ranks=8, within=namespace)
        name = "135M, FSDP 4 to tp 4 at 10 Gb/s, vs one flat buffer"
        yield Row(name, found["rankmesh"], found["flat"], 0.77)
    else:
        print("skipped: a throttled link needs iproute2, and a network namespace", file=sys.stderr)
    if pretrain_job.ON_CPU:
        found = measure(*program, "megatron", ranks=4)
        yield Row(
            "tp 2 x pp 2 to tp 4, vs Megatron's own", found["rankmesh"], found["megatron"], None
        )


def planning() -> Iterator[Row]:
    few, many = (measure(NATIVE, "planning", tensors) for tensors in (1000, 10_000))
    for figure, limit, scale, unit in [("time", 1, 1, "s"), ("memory", 200, 1e6, "MB")]:
        ours, larger = (each[figure] / scale for each in (few, many))
        name = f"{figure} to plan 1,000 tensors on 1,024 ranks"
        yield Row(f"{name}, vs a limit", ours, limit, 1, unit)
        tenfold = 10 * ours
        yield Row(f"{figure} for 10,000, vs 10 times that", larger, tenfold, 0.9, unit)
