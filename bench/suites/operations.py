"""Calls on connected groups."""

from collections.abc import Iterator

from measuring import MPIRUN, NATIVE, PYTHON, measure, medians, samples_of
from rows import Row


def _size(count: int) -> str:
    shift, unit = next(each for each in [(20, "MiB"), (10, "KiB"), (0, "B")] if count >> each[0])
    return f"{count >> shift} {unit}"


def _cases(found: dict[str, float]) -> list[tuple[str, int]]:
    """The operations and bytes in names such as "all_reduce 4/rankmesh"."""
    cases = {tuple(name.partition("/")[0].split()) for name in found}
    return sorted((operation, int(count)) for operation, count in cases)


def shared_memory() -> Iterator[Row]:
    found = measure(*MPIRUN.split(), "-n", 2, NATIVE, "beside_mpi")
    targets = {("Gloo", 16 << 20): 3.0, ("Open MPI", 16 << 20): 1.0}
    for operation, count in _cases(found):
        for peer in ("Gloo", "Open MPI"):
            yield Row(
                f"{operation} {_size(count)}, vs {peer}",
                found[f"{operation} {count}/rankmesh"],
                found[f"{operation} {count}/{peer}"],
                targets.get((peer, count)),
                point=(peer, count),
            )
    allowed = 1.5 * found["all_reduce 4/Open MPI"] + 2e-6
    name = "all_reduce 4 B, vs 1.5 times Open MPI and 2 µs"
    yield Row(name, found["all_reduce 4/rankmesh"], allowed, 1)


def crowded() -> Iterator[Row]:
    found = measure(NATIVE, "beside_gloo", ranks=8)
    for operation, count in _cases(found):
        ours, *on_gloo = (
            found[f"{operation} {count}/{each}"] for each in ("rankmesh", "ours on Gloo", "Gloo")
        )
        name = f"{operation} {_size(count)} on 8 ranks, vs the faster Gloo"
        yield Row(name, ours, min(on_gloo), 1)


def overhead() -> Iterator[Row]:
    found = measure(NATIVE, "on_gloo", ranks=2)
    for operation, count in _cases(found):
        ours, bare = (found[f"{operation} {count}/{each}"] for each in ("rankmesh", "c10d"))
        yield Row(f"{operation} {_size(count)} on Gloo, vs the bare backend", ours, bare, 0.97)


def comparing() -> Iterator[Row]:
    """An all-reduce whose members compare their calls, beside one where that is switched off."""
    found = measure(NATIVE, "comparing", ranks=2)
    for backend, count in _cases(found):
        on, off = (found[f"{backend} {count}/{each}"] for each in ("on", "off"))
        name = f"comparing an all_reduce of {_size(count)} on"
        if backend == "shm":
            yield Row(f"{name} shared memory, vs none and 0.3 µs", on, off + 0.3e-6, 1)
        else:
            yield Row(f"{name} Gloo, vs none", on, off, 0.99 if count >= 1 << 20 else 0.91)


def python() -> Iterator[Row]:
    for ranks in (2, 8):
        found = measure(*PYTHON, "collectives", ranks=ranks)
        many = "" if ranks == 2 else f" on {ranks} ranks"
        cases: list[tuple[str, str, str, float | None]] = [
            (f"all_reduce 4 B{many}", "all_reduce", "rankmesh", 20 if ranks == 2 else 1),
            (f"all_reduce 4 B{many} on Gloo", "all_reduce", "on Gloo", 2 if ranks == 2 else 1),
        ]
        if ranks == 2:
            cases += [
                ("dist.all_reduce 4 B on group.torch()", "all_reduce", "torch()", None),
                ("broadcast 4 B", "broadcast", "rankmesh", 1),
                ("broadcast_object", "broadcast_object", "rankmesh", 20),
                ("all_gather_object", "all_gather_object", "rankmesh", 3),
                ("all_reduce_fused", "fused", "rankmesh", 1),
            ]
        for name, case, ours, target in cases:
            name += ", from Python, vs torch"
            yield Row(name, found[f"{case}/{ours}"], found[f"{case}/torch"], target)


def mpi() -> Iterator[Row]:
    found = measure(*MPIRUN.split(), "-n", 2, NATIVE, "on_mpi")
    for (operation, count), target in zip(_cases(found), (30, 2.5), strict=True):
        name, case = f"{operation} {_size(count)} on MPI", f"{operation} {count}"
        yield Row(f"{name}, vs Gloo", found[f"{case}/rankmesh"], found[f"{case}/Gloo"], target)
        yield Row(f"{name}, vs raw MPI", found[f"{case}/rankmesh"], found[f"{case}/Open MPI"], None)


def calls() -> Iterator[Row]:
    # In turns, since the time that a thread takes to wake drifts from one program to the next.
    turns = [
        (samples_of(NATIVE, "calls", ranks=2), samples_of(*PYTHON, "calls", ranks=2))
        for _ in range(2)
    ]
    native, bound = (medians(*runs) for runs in zip(*turns, strict=True))
    yield Row(
        "small call from C++, vs torch's rpc", native["small/rankmesh"], bound["small/torch"], 5
    )
    yield Row(
        "small call from Python, vs torch's rpc", bound["small/rankmesh"], bound["small/torch"], 2.5
    )
    yield Row(
        "16 MiB echo, vs a Gloo ping-pong", native["16 MiB/rankmesh"], native["16 MiB/gloo"], 0.87
    )
