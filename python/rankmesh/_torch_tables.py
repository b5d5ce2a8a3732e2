"""Registers our process groups in torch.distributed's tables. No other module changes those.

We cannot register them through `new_group`, because it takes their names from a counter, and so
every rank of the job would have to call it.
"""

import contextlib
import itertools
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import torch.distributed as dist

from . import _native, _private
from ._mesh_lifetime import closed_name, retire_names
from ._rank_state import RankState, bring_forward, current_state, entered, table_patches, withdraw
from .errors import SetupError


class _BackendAndStore:
    """A value in torch's `pg_map`. It acts as a pair, whose store stays current after a regroup."""

    def __init__(self, backend: str, process_group: dist.ProcessGroup) -> None:
        self._backend = backend
        self._process_group = process_group

    def __iter__(self) -> Iterator[Any]:
        return iter((self._backend, self._process_group.get_group_store()))

    def __getitem__(self, index: int) -> Any:
        # torch.compile cannot trace get_group_store(), so reading the backend must not call it.
        return self._backend if index == 0 else tuple(self)[index]


class TorchTables:
    """The entries that one job's groups have in torch's tables.

    Meshes, functional collectives and compiled graphs find a group by its name, so no two groups
    of a process may ever have the same name. Each name therefore includes a serial number, as in
    "rankmesh2:dp"; serial 0 is left out. Each collection takes the next serial, and so does a group
    that reuses the name of a closed one.

    `on_register` is called, with `lock` held, before each group is registered. With
    `may_be_default`, the job's `world` becomes torch's default group if there is none.

    A simulated rank's entries go into the tables of its `state`, and not into the process's.
    """

    # torch's tables belong to the whole process, so this state does too.
    lock = threading.RLock()
    on_gpus: ClassVar["weakref.WeakSet[TorchTables]"] = weakref.WeakSet()
    _in_use: ClassVar[list["TorchTables"]] = []
    _serials = itertools.count()
    # Simulated ranks count apart, so that a test does not change the names of the process's groups.
    _simulated_serials = itertools.count(1_000_000)
    # The serial for a default group that torch made. It falls by one whenever ours is destroyed.
    _serial_of_torchs_default = 0

    def __init__(
        self,
        collection: _native.Collection,
        on_register: Callable[[], None],
        *,
        may_be_default: bool,
        is_joined: bool,
        state: RankState | None = None,
    ) -> None:
        self.collection = collection
        self.state = state
        if state:
            self._serials = self._simulated_serials
            state.attach(self)
        self._on_register = on_register
        self._world_group = collection.get("world") if may_be_default else None
        self._registered: dict[dist.ProcessGroup, _native.Group] = {}
        # torch's tables use the default group's rank numbers. Joined jobs have other numbers, so
        # their groups are never registered.
        self._is_joined = is_joined
        self._is_closed = False
        # The drop-in sets it, to learn the grid and the dimensions' names of the program's meshes.
        self.on_program_mesh: Callable[..., None] | None = None
        self._serial = 0 if is_joined else next(self._serials)
        self._serial_by_name: dict[str, int] = {}  # the serial of the latest group of each name
        if may_be_default and collection.device().type == "cuda":
            self.on_gpus.add(self)

    @classmethod
    def default_owner(cls) -> "TorchTables | None":
        """Returns the tables of the job whose group is torch's default group, if that is ours."""
        default = dist.group.WORLD
        return next((each for each in cls._in_use.copy() if default in each._registered), None)

    @classmethod
    def default_serial(cls) -> int:
        """Returns the serial of torch's default group, whether that is ours or torch's own."""
        owner = cls.default_owner()
        return owner._serial if owner else cls._serial_of_torchs_default

    def serial_of(self, group: _native.Group) -> int:
        """Returns the serial in the name of a registered group."""
        return self._serial_by_name.get(group.name(), self._serial)

    @classmethod
    def find(cls, torch_name: str) -> "tuple[TorchTables, _native.Group] | None":
        """Returns our group that torch knows by this name, with its job's tables, or else None."""
        with cls.lock:
            for tables in cls._in_use:
                for process_group, group in tables._registered.items():
                    if process_group.group_name == torch_name:
                        return tables, group
        return None

    def register(self, group: _native.Group) -> dist.ProcessGroup:
        """Returns the group's ProcessGroup, and registers it unless torch's tables have it.

        So a group that `destroy_process_group` has removed is registered again.
        """
        with self.lock:
            if self._is_joined or self._is_closed or group.is_closed():
                return self._without_registering(group)
            if self.state is not current_state():
                bring_forward(self.state)
                with self._in_own_state():
                    return self.register(group)
            if group.torch() not in self._registered:
                self._require_numbering_of_default()
                self.unregister_closed()
            if self not in self._in_use:
                self._in_use.append(self)
            if self._world_group is not None and not dist.is_initialized():
                _private.UPDATE_DEFAULT_PG(self._add_entries(self._world_group))
            return self._add_entries(group)

    def describe(self, process_group: dist.ProcessGroup, backend: str, tag: str | None) -> None:
        """Gives a registered group the backend's name and the tag that the program asked for."""
        with self.lock:
            tables = _private.WORLD.get()
            tables.pg_map[process_group] = _BackendAndStore(dist.Backend(backend), process_group)
            if process_group.name() == "gloo":
                tables.pg_backend_config[process_group] = str(dist.BackendConfig(backend))
            if tag:
                for earlier in ("", tables.pg_to_tag[process_group]):
                    tables.tags_to_pg[earlier].remove(process_group)
                tables.pg_to_tag[process_group] = f"user:{tag}"
                tables.tags_to_pg.setdefault(f"user:{tag}", []).append(process_group)

    def unregister_closed(self) -> None:
        """Removes the closed groups, except the default one: torch would destroy all with that."""
        with self.lock, self._in_own_state():
            for process_group, group in list(self._registered.items()):
                if group.is_closed() and process_group is not dist.group.WORLD:
                    self._unregister([process_group])
                    _private.WORLD.get().tags_to_pg.pop(f"ptd:{process_group.group_name}", None)

    def unregister_all(self) -> None:
        """Removes every group. If one was the default group, another job's world replaces it."""
        with self.lock, self._in_own_state():
            self._is_closed = True
            if self.state:
                self.state.detach()
                withdraw(self.state)
            self.on_gpus.discard(self)
            if self in self._in_use:
                self._in_use.remove(self)
            if dist.group.WORLD in self._registered:
                self._replace_default()
            self._unregister(list(self._registered))

    @contextlib.contextmanager
    def _in_own_state(self) -> Iterator[None]:
        with table_patches if self.state else contextlib.nullcontext(), entered(self.state):
            yield

    def _replace_default(self) -> None:
        for other in self._in_use:
            if other._world_group is not None and other.state is self.state:
                _private.UPDATE_DEFAULT_PG(other._add_entries(other._world_group))
                return
        # torch destroys its own groups along with the default one, and will reuse their names.
        retire_names(set(_private.WORLD.get().pg_names.values()))
        if not self.state:
            TorchTables._serial_of_torchs_default -= 1
        dist.destroy_process_group()

    def _unregister(self, process_groups: list[dist.ProcessGroup]) -> None:
        retire_names({process_group.group_name for process_group in process_groups})
        for process_group in process_groups:
            del self._registered[process_group]
            if process_group in _private.WORLD.get().pg_map:
                dist.destroy_process_group(process_group)

    def _require_numbering_of_default(self) -> None:
        """Raises unless the default group numbers the ranks as we do, as torch's tables assume."""
        if self._world_group is None or not dist.is_initialized():
            return
        owner = self.default_owner()
        if self.collection.launcher_ranks() != (owner and owner.collection.launcher_ranks()):
            raise SetupError(
                "torch's default group and this collection number the ranks differently, because "
                "`placement: pack` has renumbered some. Let this collection's `world.torch()` "
                "become the default group, instead of one from init_process_group or from another "
                "collection"
            )

    def _without_registering(self, group: _native.Group) -> dist.ProcessGroup:
        """Renames the ProcessGroup, whose initial name may belong to another collection's group."""
        process_group, name = group.torch(), group.name()
        if process_group not in self._registered:
            name = f"rankmesh-joined:{name}" if self._is_joined else closed_name(name)
            _private.SET_GROUP_NAME.of(process_group)(name)
        return process_group

    def _name_for(self, group: _native.Group) -> str:
        if group.torch() not in self._registered:
            is_reused = group.name() in self._serial_by_name
            self._serial_by_name[group.name()] = next(self._serials) if is_reused else self._serial
        return f"rankmesh{self.serial_of(group) or ''}:{group.name()}"

    def _add_entries(self, group: _native.Group) -> dist.ProcessGroup:
        process_group, tables = group.torch(), _private.WORLD.get()
        if process_group in tables.pg_map:
            return process_group
        self._on_register()
        name = self._name_for(group)
        _private.SET_GROUP_NAME.of(process_group)(name)

        # Libraries read the backend's name to learn the device, and `new_group` reads it to choose
        # a backend for its own groups.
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
        _private.REGISTER_PROCESS_GROUP(name, process_group)
        self._registered[process_group] = group
        return process_group
