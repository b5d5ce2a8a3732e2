"""The cost of starting and planning a job, and how it grows with the number of ranks."""

import math
import sys
from collections.abc import Iterator

from measuring import HERE, NATIVE, PYTHON, measure
from rows import Budget, Comparison, Peer, RelativeLimit, Row


def start_up() -> Iterator[Row]:
    """Times making and connecting the groups of 32 processes, and counts what a rank then holds."""
    found = measure(*PYTHON, "start_up")
    name, seconds = "start-up of 32 ranks", found["time/rankmesh"]
    yield Comparison(name, seconds, Peer.MEGATRON, found["time/megatron"], target=10)
    yield Comparison(name, seconds, Peer.DEVICE_MESH, found["time/device_mesh"], target=3)
    for held, limit in [("threads", 10), ("descriptors", 35)]:
        name, ours = f"{held} per rank after start-up", found[f"{held}/rankmesh"]
        yield Comparison(name, ours, Peer.MEGATRON, found[f"{held}/megatron"], unit="")
        yield Budget(name, ours, limit, unit="")


def collection() -> Iterator[Row]:
    """Measures how one rank of a huge job builds its groups, without connecting them."""
    large, huge = (measure(NATIVE, "collection", world) for world in (1 << 14, 1 << 20))
    theirs = measure(*PYTHON, "fake_megatron")["time/megatron"]
    name = "building one rank's groups at 16,384 ranks"
    yield Comparison(name, large["time/rankmesh"], Peer.MEGATRON, theirs, target=1000)
    limit = RelativeLimit(large["memory/rankmesh"] / 1e6, "at 16,384 ranks", plus=10)
    name = "memory per rank at 1,048,576 ranks"
    yield Budget(name, huge["memory/rankmesh"] / 1e6, limit, unit="MB")


def rendezvous() -> Iterator[Row]:
    """Counts the traffic between a rank and the store while the ranks find each other."""
    found = {world: measure(NATIVE, "rendezvous", world) for world in (512, 2048)}
    limit = RelativeLimit(found[512]["calls/rankmesh"], "at 512 ranks")
    name = "store calls per rank in a rendezvous of 2,048"
    yield Budget(name, found[2048]["calls/rankmesh"], limit, unit="")
    limit = RelativeLimit(found[512]["bytes/rankmesh"], "at 512 ranks", times=1.1)
    name = "store traffic per rank in a rendezvous of 2,048"
    yield Budget(name, found[2048]["bytes/rankmesh"], limit, unit="B")


def connections() -> Iterator[Row]:
    """Counts the sockets that the world group opens for a barrier and a small broadcast."""
    few, many = (measure(NATIVE, "connections", world) for world in (64, 256))
    ours, name = few["sockets/rankmesh"], "sockets per rank in a world group of"
    yield Comparison(f"{name} 64", ours, Peer.GLOO, few["sockets/gloo"], unit="")
    logarithmic = RelativeLimit(ours, "at 64 ranks", times=math.log2(256) / math.log2(64))
    yield Budget(f"{name} 256", many["sockets/rankmesh"], logarithmic, unit="")


def in_process() -> Iterator[Row]:
    """Times a whole unit test whose ranks are threads."""
    seconds = measure(NATIVE, "in_process")["64/rankmesh"]
    yield Budget("a test with 64 in-process ranks", seconds, limit=0.1)


def unit_test() -> Iterator[Row]:
    """Times the test in examples/fsdp_tp_test.py, on threads and on processes."""
    program = (sys.executable, HERE / "unit_test.py")
    ours, theirs = (measure(*program, way) for way in ("threads", "processes"))
    for key, case, target in [
        ("first", "as a process's first test", 10),
        ("second", "as a later test", 10),
        ("whole", "as the first test, with its file's imports", None),
    ]:
        name = f"FSDP2 and tp on 8 ranks, {case}"
        yield Comparison(name, ours[key], Peer.TORCH_TEST_CASE, theirs[key], target=target)


def packing() -> Iterator[Row]:
    """Times `placement: pack`, which reorders ranks so that groups stay within nodes or domains."""
    for case, seconds in measure(NATIVE, "packing", 131_072).items():
        yield Budget(f"packing 131,072 ranks, {case}", seconds, limit=1)
