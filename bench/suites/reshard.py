"""The cost of moving weights between parallel layouts, and of checking that replicas are equal."""

import sys
from collections.abc import Iterator

import pretrain_job
from measuring import HERE, NATIVE, measure, own_network
from rows import Budget, Comparison, Peer, RelativeLimit, Row


def _near_a_flat_buffer(name: str, found: dict[str, float]) -> Budget:
    """Sending the same bytes as one buffer reshards nothing, so it is a baseline and not a peer."""
    limit = RelativeLimit(found["flat"], "one flat buffer", times=1 / 0.77)
    return Budget(name, found["rankmesh"], limit)


def reshard() -> Iterator[Row]:
    """Times `check_replicas`, and running a reshard plan that has already been made."""
    program = (sys.executable, HERE / "resharding.py")
    for size in "1.7B", "135M":
        found = measure(*program, "replicas", size, ranks=2)
        limit = RelativeLimit(found["read"], "reading the weights once", times=2)
        yield Budget(f"check_replicas on {size}", found["rankmesh"], limit)
    for size, half in [("1.7B", 2), ("135M", 4)]:
        found = measure(*program, "fsdp_to_tp", size, ranks=2 * half)
        name = f"resharding {size} from FSDP {half} to tp {half}"
        yield Comparison(name, found["rankmesh"], Peer.GATHER, found["gather"], target=3)
        yield Comparison(name, found["rankmesh"], Peer.CHECKPOINT, found["checkpoint"], target=5)
        yield _near_a_flat_buffer(name, found)
    # On plain loopback, the cores that pack the data also do the transfer. A throttled link behaves
    # more like a real one, where the two overlap.
    throttle = "tc qdisc add dev lo root tbf rate 10gbit burst 1mb latency 50ms"
    if namespace := own_network(throttle):
        found = measure(*program, "fsdp_to_tp", "135M", ranks=8, within=namespace)
        yield _near_a_flat_buffer("resharding 135M from FSDP 4 to tp 4 at 10 Gb/s", found)
    else:
        print("skipped: a throttled link needs iproute2 and a network namespace", file=sys.stderr)
    if pretrain_job.ON_CPU:
        found = measure(*program, "megatron", ranks=4)
        name = "resharding a GPTModel from tp 2 x pp 2 to tp 4"
        yield Comparison(name, found["rankmesh"], Peer.MEGATRON, found["megatron"])


def planning() -> Iterator[Row]:
    """Measures one rank's share of making a reshard plan, and how it grows with the tensors."""
    few, many = (measure(NATIVE, "planning", tensors) for tensors in (1000, 10_000))
    for figure, limit, scale, unit in [("time", 1, 1, "s"), ("memory", 200, 1e6, "MB")]:
        for_few, for_many = (each[figure] / scale for each in (few, many))
        yield Budget(f"{figure} to plan 1,000 tensors on 1,024 ranks", for_few, limit, unit=unit)
        linear = RelativeLimit(for_few, "1,000 tensors", times=10 / 0.9)
        yield Budget(f"{figure} to plan 10,000 tensors on 1,024 ranks", for_many, linear, unit=unit)
