"""The collection, which holds one rank's groups by name."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, cast, overload

import torch

from . import _native
from ._controls import Controls, Timeout
from ._device_mesh import make_device_mesh
from ._group import Group, GroupStats
from ._job import Job, is_failure
from ._plan import Coordinates, Mesh, Plan
from ._ranks import GlobalRank
from ._replicas import check_replicas
from ._to_megatron import make_megatron_collection
from ._waiting import wait_until_all_done
from .errors import ArgumentError, Error, ExcludedError, UnsetGroupError

if TYPE_CHECKING:
    from torch.distributed.device_mesh import DeviceMesh

_BUILT_IN = frozenset([*_native.builtin_group_names(), "domain", "cross_domain"])
_BOUNDARIES = ("node", "domain")


@dataclass(frozen=True)
class Change:
    """The result of a regroup or a shrink.

    `lost` lists the ranks whose processes were lost, by their old numbers. `previous_ranks[r]` is
    the number that rank `r` had before, which differs from `r` only after a shrink.
    """

    generation: int
    lost: list[GlobalRank]
    previous_ranks: list[GlobalRank]


class ProcessGroupCollection(Controls):
    """One rank's groups.

    `rankmesh.init` builds one. You can also construct an empty one, and set its fields to any
    objects, such as mocks.

    Built-in groups are attributes, and `pgs["name"]` finds any group. Reading a group that is not
    set raises an UnsetGroupError that gives the reason, so `hasattr` tests whether a group is set.
    Leaving a `with` block closes the collection.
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
        with contextlib.suppress(Error):  # geometry() raises with several meshes, or no plan.
            if not (mesh := native.geometry()).is_megatrons():
                pgs._fields |= set(mesh.directions()) - set(dir(pgs))
        # The names come in alphabetical order. Sorting by length puts level 10 after level 9.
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
        """Returns a collection of the same job, whose fields can be set independently."""
        other = ProcessGroupCollection()
        vars(other).update(vars(self), _own=dict(self._own))
        return other

    def __deepcopy__(self, memo: object) -> ProcessGroupCollection:
        return self.__copy__()

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name in vars(self).get("_fields", ()):
                raise self._unset_error(name)
            raise AttributeError(f"{name!r} is not a built-in group; try pgs[{name!r}]")

    def __getitem__(self, name: str) -> Group:
        """Returns any one group: a built-in such as "tp", a level such as "hcp.0", or your own."""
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
        """Returns whether the group, or the list of levels, is set."""
        levels, index = _split_level(name)
        if levels not in self._table_for(levels):
            return False
        found = self._table_for(levels)[levels]
        if _is_closed(found):
            return False
        return index is None or (isinstance(found, list) and index < len(found))

    def names(self) -> list[str]:
        """Returns the sorted names of the groups that are set. Each level is listed separately."""
        names = []
        for name in [*self._own, *self._fields.intersection(vars(self))]:
            if isinstance(found := self._table_for(name)[name], list):
                names += [f"{name}.{i}" for i in range(len(found))]
            else:
                names.append(name)
        return sorted(filter(self.has, names))

    def levels(self, name: str) -> list[Group]:
        """Returns the levels of a hierarchical group: NAME.0, NAME.1 and so on."""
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
        """Adds a group of these global ranks, in this order. Only its members call this."""
        job = self._require_job()
        if within not in (None, *_BOUNDARIES):
            raise ArgumentError(f"`within` must be 'node' or 'domain', not {within!r}")
        boundary = _BOUNDARIES.index(within) if within else None
        group = Group(self._native.new_group(name, ranks, timeout, within_node, boundary), job)
        self._own = {key: kept for key, kept in self._own.items() if not _is_closed(kept)}
        for served in list(job.remote_methods):
            if served[0].removesuffix(".cpu") == group.name():
                del job.remote_methods[served]
        self[name] = group
        return group

    def plan(self) -> Plan:
        """Returns the plan, which describes the groups of every rank in the job."""
        return Plan(self._native.plan())

    @overload
    def mesh(self) -> Mesh: ...
    @overload
    def mesh(self, name: str) -> ProcessGroupCollection: ...
    def mesh(self, name: str | None = None) -> Mesh | ProcessGroupCollection:
        """Returns the job's Mesh or, given a name from the spec's `meshes`, its collection."""
        if name is None:
            return Mesh(self._native.geometry())
        if name not in self._by_mesh:
            self._by_mesh[name] = self._built(self._native.part(name), self._require_job())
        return self._by_mesh[name]

    def rank(self) -> GlobalRank:
        """Returns this rank's number within the whole job."""
        return self._native.rank()

    def launcher_rank(self) -> int:
        """Returns the number that the launcher gave this process.

        It can differ from `rank()` after `placement: pack` or a recovery.
        """
        return self._native.launcher_rank()

    def world_size(self) -> int:
        """Returns the number of ranks in the whole job."""
        return self._native.world_size()

    def device(self) -> torch.device:
        """Returns this rank's device. `init` chooses it for good, and makes it the current one."""
        return self._native.device()

    def coordinate(self, axis: str) -> int:
        """Returns this rank's coordinate along one axis."""
        return self.mesh().coordinate(axis, self.rank())

    def coordinates(self) -> Coordinates | Any:
        """Returns this rank's coordinates, as `Mesh.coordinates` does."""
        return self.mesh().coordinates(self.rank())

    def is_first_stage(self, virtual_stage: int | None = None) -> bool:
        """Returns whether this rank is in the first stage of the pipeline.

        With a `virtual_stage`, returns whether that chunk of this rank is the first of the model.
        """
        return self.mesh().is_first_stage(self.rank(), virtual_stage)

    def is_last_stage(self, virtual_stage: int | None = None) -> bool:
        """Returns whether this rank is in the last stage of the pipeline.

        With a `virtual_stage`, returns whether that chunk of this rank is the last of the model.
        """
        return self.mesh().is_last_stage(self.rank(), virtual_stage)

    def connect(self) -> None:
        """Connects every group now, instead of on first use. Every rank must call it."""
        for group in self._groups():
            group.connect()

    def is_initialized(self) -> bool:
        """Returns whether every group is connected."""
        return all(group.is_initialized() for group in self._groups())

    def stats(self) -> dict[str, GroupStats]:
        """Returns the statistics of each group and shadow that this rank has used, by `name()`."""
        groups = (each for group in self._groups() for each in (group, group.cpu()))
        return {group.name(): stats for group in groups if (stats := group.stats()).calls}

    def status(self) -> dict[str, Any]:
        """Reports what every rank is doing, in the same form as `rankmesh.status`.

        Any one rank may call it at any time. The others need not.
        """
        self._require_job()
        report: dict[str, Any] = json.loads(self._native.status())
        return report

    def device_mesh(self, *names: str | Sequence[str]) -> DeviceMesh:
        """Returns a torch DeviceMesh whose dimensions are the named groups, outermost first."""
        flat = [name for each in names for name in ([each] if isinstance(each, str) else each)]
        tables = self._require_job().tables
        return make_device_mesh(tables, flat, [self[name]._native for name in flat])

    def to_megatron(self) -> Any:
        """Returns Megatron-Core's own ProcessGroupCollection, with all of its fields filled in."""
        mesh = None
        if self._job is not None:
            self.coordinates()  # This raises if there are several meshes, or we are outside it.
            mesh = self.mesh()
            if not mesh._native.is_megatrons():
                raise ArgumentError("Megatron needs its own kind of mesh, not `axes` or a `preset`")
        built_in = {name: vars(self).get(name) for name in _BUILT_IN}
        return make_megatron_collection(built_in | self._own, self._job, mesh)

    def suspend(self, *, offload: bool = False) -> None:
        """Frees every GPU communicator, once its calls have finished. Every rank must call it.

        On the collection of one of the spec's `meshes`, it involves only that mesh's ranks and
        groups. Handles stay valid, and shadows and remote calls keep working. The communicators are
        destroyed, unless `offload` is set; NCCL then copies their buffers to pinned host memory
        instead.
        """
        self._native.suspend(offload)

    def resume(self) -> None:
        """Restores the communicators that `suspend` freed. Every rank must call it."""
        self._native.resume()

    def commit_step(self) -> None:
        """Returns if all GPU work so far has succeeded on every rank, and raises otherwise.

        Every rank calls it before the optimizer's step. It covers the calls of every group, and all
        work on the current stream. On the collection of one of the spec's `meshes`, only that
        mesh's ranks call it.
        """
        self._native.commit_step()

    def check_replicas(
        self,
        model: torch.nn.Module | Sequence[torch.nn.Module] | Mapping[str, Any],
        *,
        timeout: Timeout | None = None,
    ) -> None:
        """Compares the checksums of all weights that several ranks hold, and raises if any differ.

        Every rank must call it. In a job with `meshes`, the ranks of one mesh call it on that
        mesh's collection. `model` is a module, a list of modules, or a dict as for
        `Group.plan_reshard`. All ranks get the same MismatchError. It names each tensor that
        differs, the axes along which it differs, and the ranks that disagree with the rest.
        """
        self._require_job()
        check_replicas(self._native, model, timeout)

    def wait_until_all_done(self) -> None:
        """Returns once every rank has called it. Served functions keep running meanwhile.

        It is how a job that only serves waits for the job that it has joined. Unlike a barrier, it
        has no time limit while the other ranks are alive. It raises PeerError if a rank has died or
        has closed the collection, and TimeoutError if one is frozen.
        """
        self._require_job()
        wait_until_all_done(self.world)

    def is_suspended(self) -> bool:
        """Returns whether the collection is suspended, and so refuses GPU calls until `resume`."""
        return self._native.is_suspended()

    def has_failed(self) -> bool:
        """Returns whether any group has failed since the last regroup.

        Use it when you catch an error through torch, which may turn ours into a plain RuntimeError.
        """
        return self._native.has_failed()

    def regroup(self) -> Change:
        """Replaces each lost rank with a spare, after which every handle works again.

        Every surviving rank calls it after a PeerError or a TimeoutError. The first call releases
        the ranks that are still blocked. If the job cannot continue, all ranks raise RecoveryError.
        A rank that has itself been replaced raises ExcludedError.
        """
        with self._closing_if_excluded():
            self._native.regroup()
        return cast(Change, self.last_change())

    def shrink(self, axis: str) -> ProcessGroupCollection:
        """Recovers without spares, by dropping each replica along `axis` that has lost a rank.

        Call it in place of `regroup`. It closes this collection and returns a new one, whose
        `last_change()` says how the ranks were renumbered. The surviving ranks of a dropped replica
        raise ExcludedError.
        """
        with self._closing_if_excluded():
            native = self._native.shrink(axis)
        return self._built(native, self._require_job().replace_after_shrink(native))

    def generation(self) -> int:
        """Returns how many times the job has regrouped or shrunk.

        On a spare it is already above 0 when `init` returns.
        """
        return self._native.generation()

    def last_change(self) -> Change | None:
        """Returns what the last regroup or shrink did, or None if there has been none."""
        fields = self._native.last_change()
        return None if fields is None else Change(*fields)

    def close(self) -> None:
        """Finishes the calls that have started, and frees every thread and socket.

        If GPU work has failed and no call has reported that yet, this raises the error after
        closing. A second call does nothing.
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
        return UnsetGroupError(f"{name!r} is unset, because the program has deleted it")


def _is_closed(group: object) -> bool:
    return type(group) is Group and group.is_closed()


def _split_level(name: str) -> tuple[str, int | None]:
    levels, dot, index = name.rpartition(".")
    return (levels, int(index)) if dot and index.isdecimal() else (name, None)
