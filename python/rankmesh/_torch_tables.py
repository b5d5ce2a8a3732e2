"""Enters our process groups in torch.distributed's tables. Nothing else touches them.

`new_group` is no way in: its names come from a counter, and every rank must call it.
"""

import functools
import itertools
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import torch
import torch.distributed as dist

from . import _flight_recorder, _native
from ._mesh_lifetime import closed_name, retire_names
from .errors import SetupError

_c10d: Any = dist.distributed_c10d
_torch_split_group = _c10d.split_group


@functools.wraps(_torch_split_group)
def _split_group(*arguments: Any, **options: Any) -> Any:
    made = _split_while_bound(*arguments, **options)
    # From 2.15 torch records the new group's calls, which would then be in its dumps twice.
    is_ours = isinstance(made, dist.ProcessGroup) and _is_on_our_nccl(made)
    if is_ours and hasattr(_c10d, "_remove_flight_recorder_hook"):
        _c10d._remove_flight_recorder_hook(made)
    return made


def _is_on_our_nccl(group: Any) -> bool:
    backends = map(group._get_backend, group._device_types)
    return any(isinstance(backend, _native.ProcessGroupNCCL) for backend in backends)


def _split_while_bound(*arguments: Any, **options: Any) -> Any:
    """torch splits only while its default group is bound to a device.

    Bound for good, it would make `new_group` connect at once, and wait for the ranks outside it.
    """
    default: Any = dist.group.WORLD
    if not TorchTables.holds_default() or default.bound_device_id is not None:
        return _torch_split_group(*arguments, **options)
    default.bound_device_id = torch.device("cuda", torch.cuda.current_device())
    try:
        return _torch_split_group(*arguments, **options)
    finally:
        default.bound_device_id = None


def _on_our_device(guess: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """From 2.15, torch's `new_group` connects at once. Unless its default group is bound to a
    device, it guesses one from the rank. Under many launchers, that is another rank's.
    """

    @functools.wraps(guess)
    def choose(options: Any) -> Any:
        group, device = options.process_group, TorchTables.default_device()
        if device is not None and group is not None and group.bound_device_id is None:
            group.bound_device_id = device
        return guess(options)

    return choose


@functools.cache
def _prepare_torch_for_gpus() -> None:
    vars(dist)["split_group"] = _c10d.split_group = _split_group
    if hasattr(_c10d, "_nccl2_device"):
        _c10d._nccl2_device = _on_our_device(_c10d._nccl2_device)
    _flight_recorder.install(TorchTables.open_collections)


class _BackendAndStore:
    """A pair for torch's `pg_map`, whose store is the group's present one also after a regroup."""

    def __init__(self, backend: str, process_group: dist.ProcessGroup) -> None:
        self._backend = backend
        self._process_group = process_group

    def __iter__(self) -> Iterator[Any]:
        return iter((self._backend, self._process_group.get_group_store()))

    def __getitem__(self, index: int) -> Any:
        # torch.compile can trace a question for the backend, but not one for the store.
        return self._backend if index == 0 else tuple(self)[index]


class TorchTables:
    """The entries of one job's groups.

    Meshes, functional collectives and compiled graphs find a group by its name, so no two groups
    of a process ever get the same one. A name holds a *serial*, as in "rankmesh2:dp", where 0 is
    left out. Each collection takes the next serial, and so does a group that is made under the name
    of one that was closed.
    """

    # torch's tables are the process's, so these are as well.
    _lock = threading.RLock()
    _serials = itertools.count()
    _serial_of_torchs_default = 0  # It counts down, whenever one of ours has been the default.
    _in_use: ClassVar[list["TorchTables"]] = []
    _on_gpus: ClassVar["weakref.WeakSet[TorchTables]"] = weakref.WeakSet()

    def __init__(
        self, collection: _native.Collection, *, may_be_default: bool, is_joined: bool
    ) -> None:
        self.collection = collection
        self._world = collection.get("world") if may_be_default else None
        self._entered: dict[dist.ProcessGroup, _native.Group] = {}
        # torch's tables go by the default group's ranks, which those of joined jobs are not.
        self._takes_no_entries = is_joined
        self._is_joined = is_joined
        self._serial = 0 if is_joined else next(self._serials)
        self._serial_by_name: dict[str, int] = {}  # of the latest group of each name
        if may_be_default and collection.device().type == "cuda":
            self._on_gpus.add(self)
            _prepare_torch_for_gpus()

    @classmethod
    def open_collections(cls) -> list[_native.Collection]:
        """Those on GPUs."""
        return [tables.collection for tables in cls._on_gpus]

    @classmethod
    def default_device(cls) -> torch.device | None:
        """The GPU of the job whose group is torch's default one, if there is such a job."""
        owners = (tables for tables in cls._on_gpus if dist.group.WORLD in tables._entered)
        return next((tables.collection.device() for tables in owners), None)

    @classmethod
    def holds_default(cls) -> bool:
        """Whether torch's default group is one of ours."""
        return any(dist.group.WORLD in tables._entered for tables in cls._in_use)

    @classmethod
    def default_serial(cls) -> int:
        """That of the collection that holds torch's default group, or else one for torch's own."""
        ours = (each._serial for each in cls._in_use if dist.group.WORLD in each._entered)
        return next(ours, cls._serial_of_torchs_default)

    def serial_of(self, group: _native.Group) -> int:
        """The serial in the name of a group that has been entered."""
        return self._serial_by_name.get(group.name(), self._serial)

    @classmethod
    def find(cls, torch_name: str) -> "tuple[TorchTables, _native.Group] | None":
        """The group that torch knows by this name, if it is one of ours, and its job's tables."""
        with cls._lock:
            for tables in cls._in_use:
                for process_group, group in tables._entered.items():
                    if process_group.group_name == torch_name:
                        return tables, group
        return None

    def register(self, group: _native.Group) -> dist.ProcessGroup:
        """The group's ProcessGroup, entered anew if `destroy_process_group` has removed it."""
        with self._lock:
            if self._takes_no_entries or group.is_closed():
                return self._keep_out(group)
            if group.torch() not in self._entered:
                self._require_numbering_of_default()
                self.unregister_closed()
            if self not in self._in_use:
                self._in_use.append(self)
            if self._world is not None and not dist.is_initialized():
                _c10d._update_default_pg(self._enter(self._world))
            return self._enter(group)

    def unregister_closed(self) -> None:
        """The default group stays, since torch would destroy all others with it."""
        with self._lock:
            for process_group, group in list(self._entered.items()):
                if group.is_closed() and process_group is not dist.group.WORLD:
                    del self._entered[process_group]
                    retire_names({process_group.group_name})
                    if process_group in _c10d._world.pg_map:
                        dist.destroy_process_group(process_group)
                    _c10d._world.tags_to_pg.pop(f"ptd:{process_group.group_name}", None)

    def unregister_all(self) -> None:
        """Removes the entries. If one was the default group, another job's world succeeds it."""
        with self._lock:
            self._takes_no_entries = True
            self._on_gpus.discard(self)
            if self in self._in_use:
                self._in_use.remove(self)
            heir = next((tables for tables in self._in_use if tables._world is not None), None)
            if dist.group.WORLD in self._entered:
                if heir is None or heir._world is None:
                    # torch destroys its own groups too, and will give their names out again.
                    retire_names(set(_c10d._world.pg_names.values()))
                    TorchTables._serial_of_torchs_default -= 1
                    dist.destroy_process_group()
                else:
                    _c10d._update_default_pg(heir._enter(heir._world))
            retire_names({process_group.group_name for process_group in self._entered})
            for process_group in self._entered:
                if process_group in _c10d._world.pg_map:
                    dist.destroy_process_group(process_group)
            self._entered.clear()

    def _require_numbering_of_default(self) -> None:
        """torch's tables go by the default group's ranks, so ours must be the same."""
        if self._world is None or not dist.is_initialized():
            return
        owner = next((each for each in self._in_use if dist.group.WORLD in each._entered), None)
        if self.collection.launcher_ranks() != (owner and owner.collection.launcher_ranks()):
            raise SetupError(
                "torch's default group numbers the ranks otherwise than this collection, since "
                "`placement: pack` has moved some; make this one's `world.torch()` the default "
                "group, in place of init_process_group's or another collection's"
            )

    def _keep_out(self, group: _native.Group) -> dist.ProcessGroup:
        """The name that a ProcessGroup starts with may be that of another collection's group."""
        process_group = group.torch()
        if process_group not in self._entered:
            name: Any = closed_name(group.name())
            if self._is_joined:
                name = f"rankmesh-joined:{group.name()}"
            process_group._set_group_name(name)
        return process_group

    def _name_for(self, group: _native.Group) -> str:
        if group.torch() not in self._entered:
            is_reused = group.name() in self._serial_by_name
            self._serial_by_name[group.name()] = next(self._serials) if is_reused else self._serial
        return f"rankmesh{self.serial_of(group) or ''}:{group.name()}"

    def _enter(self, group: _native.Group) -> dist.ProcessGroup:
        process_group, tables = group.torch(), _c10d._world
        if process_group in tables.pg_map:
            return process_group
        name: Any = self._name_for(group)
        process_group._set_group_name(name)

        # Libraries ask for the backend to learn the device, and `new_group` to make its own.
        device = group.device().type
        backend = "gloo" if device == "cpu" else dist.Backend.default_device_backend_map[device]
        tables.pg_map[process_group] = _BackendAndStore(backend, process_group)
        tables.pg_names[process_group] = name
        tables.pg_backend_config[process_group] = "cpu:gloo" + (
            "" if device == "cpu" else f",{device}:{backend}"
        )
        tables.pg_group_ranks[process_group] = {rank: i for i, rank in enumerate(group.ranks())}
        tables.pg_to_tag[process_group] = f"ptd:{name}"
        for tag in ("", f"ptd:{name}"):
            tables.tags_to_pg.setdefault(tag, []).append(process_group)
        _c10d._register_process_group(name, process_group)
        self._entered[process_group] = group
        return process_group
