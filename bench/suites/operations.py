"""The time of collectives and remote calls on the CPU, on groups that are already connected."""

import sys
from collections.abc import Iterator

from measuring import HERE, MPIRUN, NATIVE, PYTHON, measure, medians, own_network, samples_of
from rows import Budget, Comparison, Peer, RelativeLimit, Row


def _size(count: int) -> str:
    shift, unit = next(each for each in [(20, "MiB"), (10, "KiB"), (0, "B")] if count >> each[0])
    return f"{count >> shift} {unit}"


def _cases(found: dict[str, float]) -> list[tuple[str, int]]:
    """Lists the operations and sizes in bytes that occur in keys such as "all_reduce 4/Gloo"."""
    cases = {tuple(name.partition("/")[0].split()) for name in found}
    return sorted((operation, int(count)) for operation, count in cases)


def shared_memory() -> Iterator[Row]:
    """Times an all-reduce of each size from C++, on two ranks that have a core each."""
    found = measure(*MPIRUN.split(), "-n", 2, NATIVE, "beside_mpi")
    targets = {(Peer.GLOO, 16 << 20): 3, (Peer.OPEN_MPI, 16 << 20): 1}
    for operation, count in _cases(found):
        for peer, contender in [(Peer.GLOO, "Gloo"), (Peer.OPEN_MPI, "Open MPI")]:
            yield Comparison(
                f"{operation} of {_size(count)}",
                found[f"{operation} {count}/rankmesh"],
                peer,
                found[f"{operation} {count}/{contender}"],
                target=targets.get((peer, count)),
                plotted_bytes=count,
            )
    # Open MPI wins this case. The budget only bounds the size of the loss.
    limit = RelativeLimit(found["all_reduce 4/Open MPI"], "Open MPI", times=1.5, plus=2e-6)
    yield Budget("all_reduce of 4 B", found["all_reduce 4/rankmesh"], limit)


def crowded() -> Iterator[Row]:
    """Times an all-reduce over shared memory on 8 ranks, which may be more than there are cores."""
    found = measure(NATIVE, "beside_gloo", ranks=8)
    for operation, count in _cases(found):
        ours, *on_gloo = (
            found[f"{operation} {count}/{each}"] for each in ("rankmesh", "ours on Gloo", "Gloo")
        )
        name = f"{operation} of {_size(count)} on 8 ranks"
        yield Comparison(name, ours, Peer.FASTER_GLOO, min(on_gloo), target=1)


def overhead() -> Iterator[Row]:
    """Times collectives on a Gloo group, and the same collectives called on its backend."""
    found = measure(NATIVE, "on_gloo", ranks=2)
    for operation, count in _cases(found):
        ours, bare = (found[f"{operation} {count}/{each}"] for each in ("rankmesh", "c10d"))
        name = f"{operation} of {_size(count)} on Gloo"
        yield Comparison(name, ours, Peer.BARE_BACKEND, bare, target=0.97)


def comparing() -> Iterator[Row]:
    """Measures the cost of checking that all members made the same call, by switching it off."""
    found = measure(NATIVE, "comparing", ranks=2)
    for backend, count in _cases(found):
        on, off = (found[f"{backend} {count}/{each}"] for each in ("on", "off"))
        if backend == "shm":
            transport, limit = "shared memory", RelativeLimit(off, "without comparing", plus=0.3e-6)
        else:
            speed_kept = 0.99 if count >= 1 << 20 else 0.91
            transport, limit = "Gloo", RelativeLimit(off, "without comparing", times=1 / speed_kept)
        yield Budget(f"all_reduce of {_size(count)} on {transport}, with comparing", on, limit)


def python() -> Iterator[Row]:
    """Times calls from Python, and the same calls on torch.distributed's default Gloo group."""
    # Each case has a name, the key of our samples from ranks.py, and a target.
    cases: dict[int, list[tuple[str, str, float | None]]] = {
        2: [
            ("Group.all_reduce of 4 B", "all_reduce/rankmesh", 20),
            ("dist.all_reduce of 4 B", "all_reduce/torch()", None),
            ("Group.all_reduce of 4 B on Gloo", "all_reduce/on Gloo", 2),
            ("dist.all_reduce of 4 B on Gloo", "all_reduce/torch() on Gloo", None),
            ("Group.broadcast of 4 B", "broadcast/rankmesh", 1),
            ("Group.broadcast_object", "broadcast_object/rankmesh", 20),
            ("Group.all_gather_object", "all_gather_object/rankmesh", 3),
            ("Group.all_reduce_fused", "fused/rankmesh", 1),
        ],
        8: [
            ("Group.all_reduce of 4 B on 8 ranks", "all_reduce/rankmesh", 1),
            ("Group.all_reduce of 4 B on 8 ranks on Gloo", "all_reduce/on Gloo", 1),
        ],
    }
    for ranks in cases:
        found = measure(*PYTHON, "collectives", ranks=ranks)
        for name, key, target in cases[ranks]:
            theirs = found[f"{key.partition('/')[0]}/torch"]
            yield Comparison(f"{name}, from Python", found[key], Peer.TORCH, theirs, target=target)


def nodes() -> Iterator[Row]:
    """Times calls from Python on a group of 16 ranks in four network namespaces."""
    if not (switch := own_network()):
        print("skipped: nodes need iproute2 and network namespaces", file=sys.stderr)
        return
    targets = {"barrier": 4, "broadcast_object": 4, "all_gather_object": 4}
    for delay in (0, 1000):
        job = [sys.executable, HERE / "nodes.py", delay, sys.executable, HERE / "across_nodes.py"]
        found = measure(*job, within=switch)
        where = "on 4 nodes" + (" that are 1 ms apart" if delay else "")
        for name in [key.removesuffix("/torch()") for key in found if key.endswith("/torch()")]:
            stock, target = found[f"{name}/torch"], targets.get(name)
            ours, through_torch = found[f"{name}/rankmesh"], found[f"{name}/torch()"]
            yield Comparison(f"{name} {where}", ours, Peer.TORCH, stock, target=target)
            yield Comparison(f"{name} {where}, through torch()", through_torch, Peer.TORCH, stock)
        for name in [] if delay else ["sockets", *(f"segments of {each}" for each in targets)]:
            ours, stock = found[f"{name}/rankmesh"], found[f"{name}/torch"]
            yield Comparison(f"{name} between nodes", ours, Peer.TORCH, stock, target=4, unit="")


def mpi() -> Iterator[Row]:
    """Times an all-reduce on a group that uses rankmesh's MPI backend."""
    found = measure(*MPIRUN.split(), "-n", 2, NATIVE, "on_mpi")
    for (operation, count), target in zip(_cases(found), (30, 2.5), strict=True):
        name, case = f"{operation} of {_size(count)} on MPI", f"{operation} {count}"
        ours = found[f"{case}/rankmesh"]
        yield Comparison(name, ours, Peer.GLOO, found[f"{case}/Gloo"], target=target)
        yield Comparison(name, ours, Peer.OPEN_MPI, found[f"{case}/Open MPI"])


def calls() -> Iterator[Row]:
    """Times remote calls between two ranks."""
    # The two programs alternate, because the time that a thread takes to wake drifts between runs.
    turns = [
        (samples_of(NATIVE, "calls", ranks=2), samples_of(*PYTHON, "calls", ranks=2))
        for _ in range(2)
    ]
    native, bound = (medians(*runs) for runs in zip(*turns, strict=True))
    for language, found, target in [("C++", native, 5), ("Python", bound, 2.5)]:
        name, ours = f"small remote call from {language}", found["small/rankmesh"]
        yield Comparison(name, ours, Peer.TORCH_RPC, bound["small/torch"], target=target)
    name = "remote call that echoes 16 MiB"
    yield Comparison(name, native["16 MiB/rankmesh"], Peer.GLOO, native["16 MiB/gloo"], target=0.87)
