"""Describes a job's meshes and groups. Nothing here communicates."""

import collections
import functools
from typing import Any, NamedTuple

from . import _native
from ._ranks import GlobalRank
from ._spec import SpecSource, read_spec


class Coordinates(NamedTuple):
    """A rank's coordinates in the dense grid. As in Megatron, `dp` includes the gtp axis."""

    tp: int
    cp: int
    dp: int
    pp: int


class ExpertCoordinates(NamedTuple):
    """A rank's coordinates in the expert grid.

    That grid has the same pipeline stages as the dense one. `edp` includes the egtp axis.
    """

    etp: int
    ep: int
    edp: int
    pp: int


class Sizes(NamedTuple):
    """A mesh's sizes, with the defaults filled in. `world` is the number of ranks in this mesh."""

    world: int
    tp: int
    cp: int
    pp: int
    dp: int
    ep: int
    etp: int
    edp: int
    vpp: int
    optimizer_instances: int
    expert_optimizer_instances: int
    gtp: int
    egtp: int


@functools.cache
def _record_type(name: str, fields: tuple[str, ...]) -> Any:
    """Returns a named tuple type. A field whose name is no identifier is read by index."""
    return collections.namedtuple(name, fields, rename=True)


def _record(name: str, values: dict[str, int]) -> Any:
    return _record_type(name, tuple(values))(*values.values())


class Mesh:
    """How a mesh's ranks lie along its axes. All ranks that it takes and returns are global."""

    def __init__(self, native: _native.Mesh) -> None:
        self._native = native

    def __repr__(self) -> str:
        sizes = (f"{name}={size}" for name, size in self.sizes()._asdict().items() if size > 1)
        return f"<Mesh {' '.join([*filter(None, [self.name()]), *sizes])}>"

    def name(self) -> str:
        """Returns the mesh's name in `meshes`, or "" if the spec has a single `mesh`."""
        return self._native.name()

    def offset(self) -> GlobalRank:
        """Returns the mesh's first rank."""
        return GlobalRank(self._native.offset())

    def axes(self) -> dict[str, int]:
        """Returns the size of each axis, starting with the one that varies fastest.

        The axes of other grids, such as `ep`, come last.
        """
        return dict(self._native.axes())

    def sizes(self) -> Sizes | Any:
        """Returns the size of every axis.

        If the spec has `axes` or a `preset`, the fields are `world` and the names of those axes.
        """
        if not self._native.is_megatrons():
            return _record("Sizes", {"world": self._native.size()} | self.axes())
        return Sizes(*self._native.sizes())

    def dynamic_cp(self) -> list[int]:
        """Returns the sizes that dynamic context parallelism may choose, or [] if it is off."""
        return self._native.dynamic_cp()

    def coordinate(self, axis: str, rank: int) -> int:
        """Returns the rank's coordinate along one axis."""
        return self._native.coordinate(axis, rank)

    def coordinates(self, rank: int) -> Coordinates | Any:
        """Returns the rank's coordinates in the dense grid.

        If the spec has `axes` or a `preset`, the fields are the names of those axes.
        """
        if not self._native.is_megatrons():
            return _record(
                "Coordinates", {axis: self.coordinate(axis, rank) for axis in self.axes()}
            )
        return Coordinates(*self._native.coordinates(rank))

    def expert_coordinates(self, rank: int) -> ExpertCoordinates:
        """Returns the rank's coordinates in the expert grid."""
        return ExpertCoordinates(*self._native.expert_coordinates(rank))

    def rank_at(
        self, tp: int = 0, cp: int = 0, dp: int = 0, pp: int = 0, **others: int
    ) -> GlobalRank:
        """Returns the first rank with these coordinates. Any axis of the mesh may be a keyword."""
        given = {"tp": tp, "cp": cp, "dp": dp, "pp": pp}
        at = [*((axis, value) for axis, value in given.items() if value), *others.items()]
        return self._native.rank_with(at)

    def is_first_stage(self, rank: int, virtual_stage: int | None = None) -> bool:
        """Returns whether the rank is in the first stage of the pipeline.

        With a `virtual_stage`, returns whether that chunk of the rank is the first of the model.
        """
        return self._native.is_first_stage(rank, virtual_stage)

    def is_last_stage(self, rank: int, virtual_stage: int | None = None) -> bool:
        """Returns whether the rank is in the last stage of the pipeline.

        With a `virtual_stage`, returns whether that chunk of the rank is the last of the model.
        """
        return self._native.is_last_stage(rank, virtual_stage)

    def next_stage(self, rank: int) -> GlobalRank:
        """Returns the rank's neighbour in the next stage. After the last comes the first."""
        return self._native.next_stage(rank)

    def prev_stage(self, rank: int) -> GlobalRank:
        """Returns the rank's neighbour in the previous stage. Before the first comes the last."""
        return self._native.prev_stage(rank)


class Plan:
    """Computes the members of every group of a job.

    You get one from `rankmesh.plan` or from a collection.
    """

    def __init__(self, native: _native.Plan) -> None:
        self._native = native

    def __repr__(self) -> str:
        meshes = (repr(self.mesh(name)) for name in self.mesh_names() or [""])
        return f"<Plan of {self.world_size()} ranks: {', '.join(meshes)}>"

    def world_size(self) -> int:
        """Returns the number of ranks in the job."""
        return self._native.world_size()

    def mesh(self, name: str = "") -> Mesh:
        """Returns the spec's only mesh or, given a name, that one of its `meshes`."""
        return Mesh(self._native.mesh(name))

    def mesh_names(self) -> list[str]:
        """Returns the names in the spec's `meshes`, or [] if it has a single `mesh`."""
        return self._native.mesh_names()

    def group_names(self) -> list[str]:
        """Returns all groups' names, such as "tp", the level "hcp.0" or a mesh's "trainer.tp"."""
        return self._native.group_names()

    def group_of(self, name: str, rank: int) -> list[GlobalRank] | None:
        """Returns the members of the group called `name` that contains `rank`, or else None."""
        members = self._native.group_of(name, rank)
        return None if members is None else list(map(GlobalRank, members))

    def groups(self, name: str) -> list[list[GlobalRank]]:
        """Returns the members of every group called `name`, ordered by their first member."""
        return [list(map(GlobalRank, members)) for members in self._native.groups(name)]

    def describe(self, rank: int) -> str:
        """Returns the rank as errors show it, such as "rank 5 (tp 1, pp 1)"."""
        return self._native.describe(rank)

    def warnings(self) -> list[str]:
        """Returns a message for each thing in the spec that is valid but probably a mistake."""
        return self._native.warnings()


def plan(spec: SpecSource = None, *, world_size: int | None = None, **mesh: Any) -> Plan:
    """Validates a spec, which is given as for `init`, and returns its plan. It starts nothing."""
    return Plan(_native.Plan(read_spec(spec, mesh), world_size))
