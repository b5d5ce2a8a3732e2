"""One rank's groups, by name."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, cast, overload

import torch

from . import _native
from ._change import Change
from ._controls import Controls, Timeout
from ._device_mesh import make_device_mesh
from ._group import Group, GroupStats
from ._job import Job, is_failure
from ._plan import Coordinates, Mesh, Plan
from ._ranks import GlobalRank
from ._replicas import check_replicas
from ._to_megatron import make_megatron_collection
from .errors import ArgumentError, Error, ExcludedError, UnsetGroupError

if TYPE_CHECKING:
    from torch.distributed.device_mesh import DeviceMesh

_BUILT_IN = frozenset([*_native.builtin_group_names(), "domain", "cross_domain"])
_BOUNDARIES = ("node", "domain")


class ProcessGroupCollection(Controls):
    """One rank's groups. `rankmesh.init` builds one; or start empty, and set fields to anything.

    Built-in groups are attributes, and `pgs["name"]` reaches any. Reading one that is unset raises
    UnsetGroupError with the reason, so `hasattr` tests for it. Leaving a `with` block closes it.
    """

    world: Group
    tp: Group
    pp: Group
    dp: Group
    cp: Group
    mp: Group
    tp_cp: Group
    dp_cp: Group
    tp_dp: Group
    tp_dp_cp: Group
    embd: Group
    pos_embd: Group
    ep: Group
    expt_tp: Group
    expt_dp: Group
    tp_ep: Group
    tp_ep_pp: Group
    intra_dp_cp: Group
    intra_expt_dp: Group
    inter_dist_opt: Group
    intra_dist_opt: Group
    node: Group
    cross_node: Group
    domain: Group
    cross_domain: Group
    hcp: list[Group]

    def __init__(self, **groups: Any) -> None:
        self._fields = _BUILT_IN
        self._own: dict[str, Any] = {}
        self._by_mesh: dict[str, ProcessGroupCollection] = {}
        self._native = _native.Collection()
        self._job: Job | None = None
        for name, group in groups.items():
            self[name] = group

    @classmethod
    def _built(cls, native: _native.Collection, job: Job) -> ProcessGroupCollection:
        pgs = cls()
        pgs._native, pgs._job = native, job
        with contextlib.suppress(Error):  # A job may have several meshes, or no plan.
            if not (mesh := native.geometry()).is_megatrons():
                pgs._fields |= set(mesh.directions()) - set(dir(pgs))
        # Sorted by length too, so that level 10 comes after level 9.
        for name in sorted(native.names(), key=len):
            group = Group(native.get(name), job)
            levels, index = _split_level(name)
            if index is None:
                pgs[name] = group
            else:
                pgs._table_for(levels).setdefault(levels, []).append(group)
        return pgs

    def __repr__(self) -> str:
        names = ", ".join(self.names()) or "no groups"
        if self._job is None:
            return f"<ProcessGroupCollection with {names}>"
        place = self._native.describe()
        return f"<ProcessGroupCollection of {place} on {self.device()}, with {names}>"

    def __enter__(self) -> ProcessGroupCollection:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._job is not None:
            self._job.close(failure=is_failure(error))

    def __copy__(self) -> ProcessGroupCollection:
        """Its fields are its own, and its job is shared."""
        other = ProcessGroupCollection()
        vars(other).update(vars(self), _own=dict(self._own))
        return other

    def __deepcopy__(self, memo: object) -> ProcessGroupCollection:
        return self.__copy__()

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name in vars(self).get("_fields", ()):
                raise self._unset_error(name)
            raise AttributeError(f"{name!r} is no built-in group; your own are pgs[{name!r}]")

    def __getitem__(self, name: str) -> Group:
        """Any one group: "tp", a level such as "hcp.0", or your own."""
        levels, index = _split_level(name)
        if not self.has(name):
            raise self._unset_error(name)
        found = self._table_for(levels)[levels]
        if index is None and isinstance(found, list):
            raise UnsetGroupError(
                f"{name!r} is a list of levels: use levels({name!r}), or '{name}.0'"
            )
        group: Group = found if index is None else found[index]
        return group

    def __setitem__(self, name: str, group: Any) -> None:
        levels, index = _split_level(name)
        if index is not None:
            replaced = self.levels(levels)
            replaced[index] = group
            group = replaced
        self._table_for(levels)[levels] = group

    def __contains__(self, name: str) -> bool:
        return self.has(name)

    def has(self, name: str) -> bool:
        """Whether the group, or the list of levels, is set."""
        levels, index = _split_level(name)
        if levels not in self._table_for(levels):
            return False
        found = self._table_for(levels)[levels]
        if _is_closed(found):
            return False
        return index is None or (isinstance(found, list) and index < len(found))

    def names(self) -> list[str]:
        """Of the groups that are set, in alphabetical order. Levels appear one by one."""
        names = []
        for name in [*self._own, *self._fields.intersection(vars(self))]:
            found = self._table_for(name)[name]
            names += (
                [f"{name}.{i}" for i in range(len(found))] if isinstance(found, list) else [name]
            )
        return sorted(filter(self.has, names))

    def levels(self, name: str) -> list[Group]:
        """The groups NAME.0, NAME.1 and so on."""
        if not self.has(name):
            raise self._unset_error(name)
        if not isinstance(found := self._table_for(name)[name], list):
            raise ArgumentError(f"{name} is one group, not a list of levels")
        return list(found)

    def new_group(
        self,
        name: str,
        ranks: Sequence[int],
        *,
        timeout: Timeout | None = None,
        within: Literal["node", "domain"] | None = None,
        within_node: bool | None = None,
    ) -> Group:
        """Adds a group of these job-wide ranks, in this order. Only its members call it."""
        job = self._require_job()
        if within not in (None, *_BOUNDARIES):
            raise ArgumentError(f"`within` is 'node' or 'domain', not {within!r}")
        boundary = _BOUNDARIES.index(within) if within else None
        group = Group(self._native.new_group(name, ranks, timeout, within_node, boundary), job)
        self._own = {key: kept for key, kept in self._own.items() if not _is_closed(kept)}
        for served in list(job.remote_methods):
            if served[0].removesuffix(".cpu") == group.name():
                del job.remote_methods[served]
        self[name] = group
        return group

    def plan(self) -> Plan:
        """Every group of the job."""
        return Plan(self._native.plan())

    @overload
    def mesh(self) -> Mesh: ...
    @overload
    def mesh(self, name: str) -> ProcessGroupCollection: ...
    def mesh(self, name: str | None = None) -> Mesh | ProcessGroupCollection:
        """The geometry or, given a name, the collection of that one of `meshes`."""
        if name is None:
            return Mesh(self._native.geometry())
        if name not in self._by_mesh:
            self._by_mesh[name] = self._built(self._native.part(name), self._require_job())
        return self._by_mesh[name]

    def rank(self) -> GlobalRank:
        """This rank, within the whole job."""
        return GlobalRank(self._native.rank())

    def launcher_rank(self) -> int:
        """The number that the launcher gave this process. Packing and recovery change `rank()`."""
        return self._native.launcher_rank()

    def world_size(self) -> int:
        """How many ranks the whole job has."""
        return self._native.world_size()

    def device(self) -> torch.device:
        """Fixed at `init`, which makes it the current one."""
        return self._native.device()

    def coordinate(self, axis: str) -> int:
        """This rank's place along one axis."""
        return self.mesh().coordinate(axis, self.rank())

    def coordinates(self) -> Coordinates | Any:
        """This rank's place in the dense grid or, with `axes` or a `preset`, along each axis."""
        return self.mesh().coordinates(self.rank())

    def is_first_stage(self, virtual_stage: int | None = None) -> bool:
        """Given a `virtual_stage`, whether that chunk is the first of the model."""
        return self.mesh().is_first_stage(self.rank(), virtual_stage)

    def is_last_stage(self, virtual_stage: int | None = None) -> bool:
        """Given a `virtual_stage`, whether that chunk is the last of the model."""
        return self.mesh().is_last_stage(self.rank(), virtual_stage)

    def connect(self) -> None:
        """Connects every group now. Every rank calls it."""
        for group in self._groups():
            group.connect()

    def is_initialized(self) -> bool:
        """Whether every group is connected."""
        return all(group.is_initialized() for group in self._groups())

    def stats(self) -> dict[str, GroupStats]:
        """Of the groups and shadows that this rank has used, by their own names."""
        groups = (each for group in self._groups() for each in (group, group.cpu()))
        return {group.name(): stats for group in groups if (stats := group.stats()).calls}

    def status(self) -> dict[str, Any]:
        """What every rank is doing, as `rankmesh.status` has it. One rank calls it, at any time."""
        self._require_job()
        report: dict[str, Any] = json.loads(self._native.status())
        return report

    def device_mesh(self, *names: str | Sequence[str]) -> DeviceMesh:
        """torch's DeviceMesh whose dimensions are these groups, outermost first."""
        flat = [name for each in names for name in ([each] if isinstance(each, str) else each)]
        return make_device_mesh(
            self._require_job().tables, flat, [self[name]._native for name in flat]
        )

    def to_megatron(self) -> Any:
        """Megatron-Core's own ProcessGroupCollection, with every field of the installed release."""
        mesh = None
        if self._job is not None:
            self.coordinates()  # Raises for a job with several meshes, and outside the mesh.
            mesh = self.mesh()
            if not mesh._native.is_megatrons():
                raise ArgumentError(
                    "Megatron needs a mesh of its own sizes, not `axes` or a `preset`"
                )
        built_in = {name: vars(self).get(name) for name in _BUILT_IN}
        return make_megatron_collection(built_in | self._own, self._job, mesh)

    def suspend(self, *, offload: bool = False) -> None:
        """Frees every communicator on the GPU, once its calls are done. Every rank calls it.

        On the collection of one of `meshes`, it is that mesh's ranks and groups. Handles stay
        valid, and shadows and remote calls go on working. The communicators are destroyed, unless
        `offload` asks NCCL to copy their buffers to pinned host memory.
        """
        self._native.suspend(offload)

    def resume(self) -> None:
        """Brings back what `suspend` freed. Every rank calls it."""
        self._native.resume()

    def commit_step(self) -> None:
        """Returns if all GPU work so far has finished well on every rank, and otherwise raises.

        Every rank calls it before the optimizer's step. It covers the calls of every group, and
        whatever is on the current stream. On the collection of one of `meshes`, that mesh's ranks
        call it.
        """
        self._native.commit_step()

    def check_replicas(
        self,
        model: torch.nn.Module | Sequence[torch.nn.Module] | Mapping[str, Any],
        *,
        timeout: Timeout | None = None,
    ) -> None:
        """Compares by checksum all weights that several ranks hold, and raises if any differ.

        Every rank calls it or, in a job with `meshes`, every rank of one of them, on that mesh's
        collection. `model` may also be a list of modules, or a dict as for `plan_reshard`. All
        ranks get one MismatchError, which names each tensor that differs, the axes along which it
        does, and the odd ranks out.
        """
        self._require_job()
        check_replicas(self._native, model, timeout)

    def is_suspended(self) -> bool:
        """Whether calls on the GPU are refused until `resume`."""
        return self._native.is_suspended()

    def has_failed(self) -> bool:
        """Whether a group has failed since the last regroup. torch may hide the error's class."""
        return self._native.has_failed()

    def regroup(self) -> Change:
        """Gives each lost rank's number to a spare. Then every handle works again.

        Every rank that is left calls it, after a PeerError or a TimeoutError. It releases those
        that are still blocked. All raise RecoveryError if the job cannot go on, and a rank that
        was itself replaced raises ExcludedError.
        """
        with self._closing_if_excluded():
            self._native.regroup()
        return cast(Change, self.last_change())

    def shrink(self, axis: str) -> ProcessGroupCollection:
        """As `regroup`, without spares: the collection of the whole replicas along `axis`.

        This collection is closed, and ranks of the other replicas raise ExcludedError. The new
        one's `last_change()` says how the ranks were renumbered.
        """
        with self._closing_if_excluded():
            native = self._native.shrink(axis)
        return self._built(native, self._require_job().replace_after_shrink(native))

    def generation(self) -> int:
        """How often the job has regrouped or shrunk. Above 0 where `init` returned on a spare."""
        return self._native.generation()

    def last_change(self) -> Change | None:
        """None, in generation 0."""
        if (change := self._native.last_change()) is None:
            return None
        lost, previous_ranks = ([GlobalRank(rank) for rank in ranks] for ranks in change)
        return Change(self.generation(), lost, previous_ranks)

    def close(self) -> None:
        """Finishes the calls that have started, and frees every thread and socket. Idempotent.

        If GPU work has failed and no call has raised that yet, this one does, once it has closed.
        """
        if self._job is not None:
            self._job.close(failure=False)

    @contextlib.contextmanager
    def _closing_if_excluded(self) -> Iterator[None]:
        try:
            yield
        except ExcludedError:
            self.close()
            raise

    def _table_for(self, name: str) -> dict[str, Any]:
        return vars(self) if name in self._fields else self._own

    def _groups(self) -> list[Group]:
        return [group for name in self.names() if isinstance(group := self[name], Group)]

    def _native_controls(self) -> _native.Collection:
        if self._job is not None:
            return self._native
        by_hand = _native.Collection()
        for number, group in enumerate(self._groups()):
            by_hand.set(f"group{number}", group._native)
        return by_hand

    def _require_job(self) -> Job:
        if self._job is None:
            raise Error("this collection was filled by hand, so it has no job; use rankmesh.init")
        return self._job

    def _unset_error(self, name: str) -> UnsetGroupError:
        try:
            self._native.get(name)
        except UnsetGroupError as error:
            return error
        return UnsetGroupError(f"{name!r} is unset, because it was removed by hand")


def _is_closed(group: object) -> bool:
    return type(group) is Group and group.is_closed()


def _split_level(name: str) -> tuple[str, int | None]:
    levels, dot, index = name.rpartition(".")
    return (levels, int(index)) if dot and index.isdecimal() else (name, None)
