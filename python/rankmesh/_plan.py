"""A job's geometry. Nothing here communicates."""

import collections
import functools
from typing import Any, NamedTuple

from . import _native
from ._ranks import GlobalRank
from ._spec import SpecSource, read_spec


class Coordinates(NamedTuple):
    """A rank's place in the dense grid. `dp` counts gtp too, as Megatron's does."""

    tp: int
    cp: int
    dp: int
    pp: int


class ExpertCoordinates(NamedTuple):
    """A rank's place in the expert grid, which has the same stages. `edp` counts egtp too."""

    etp: int
    ep: int
    edp: int
    pp: int


class Sizes(NamedTuple):
    """A mesh's sizes, with the defaults filled in. `world` counts its own ranks."""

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
    """A field that Python cannot spell is reached by its position."""
    return collections.namedtuple(name, fields, rename=True)


def _record(name: str, values: dict[str, int]) -> Any:
    return _record_type(name, tuple(values))(*values.values())


class Mesh:
    """Where a mesh's ranks are. The ranks that it takes and gives are job-wide."""

    def __init__(self, native: _native.Mesh) -> None:
        self._native = native

    def __repr__(self) -> str:
        sizes = (f"{name}={size}" for name, size in self.sizes()._asdict().items() if size > 1)
        return f"<Mesh {' '.join([*filter(None, [self.name()]), *sizes])}>"

    def name(self) -> str:
        """Empty for a spec's only mesh."""
        return self._native.name()

    def offset(self) -> GlobalRank:
        """Its first rank."""
        return GlobalRank(self._native.offset())

    def axes(self) -> dict[str, int]:
        """The range of each coordinate, fastest first; then those of other grids, such as `ep`."""
        return dict(self._native.axes())

    def sizes(self) -> Sizes | Any:
        """The size of every axis. With `axes` or a `preset`, the fields are `world` and those."""
        if not self._native.is_megatrons():
            return _record("Sizes", {"world": self._native.size()} | self.axes())
        return Sizes(*self._native.sizes())

    def dynamic_cp(self) -> list[int]:
        """The sizes that dynamic context parallelism may choose. Empty if it is off."""
        return self._native.dynamic_cp()

    def coordinate(self, axis: str, rank: int) -> int:
        """The rank's place along one axis."""
        return self._native.coordinate(axis, rank)

    def coordinates(self, rank: int) -> Coordinates | Any:
        """The rank's place in the dense grid or, with `axes` or a `preset`, along each axis."""
        if not self._native.is_megatrons():
            return _record(
                "Coordinates", {axis: self.coordinate(axis, rank) for axis in self.axes()}
            )
        return Coordinates(*self._native.coordinates(rank))

    def expert_coordinates(self, rank: int) -> ExpertCoordinates:
        """The rank's place in the expert grid."""
        return ExpertCoordinates(*self._native.expert_coordinates(rank))

    def rank_at(
        self, tp: int = 0, cp: int = 0, dp: int = 0, pp: int = 0, **others: int
    ) -> GlobalRank:
        """The first rank with these coordinates, along any of the mesh's axes."""
        given = {"tp": tp, "cp": cp, "dp": dp, "pp": pp}
        at = [*((axis, value) for axis, value in given.items() if value), *others.items()]
        return GlobalRank(self._native.rank_with(at))

    def is_first_stage(self, rank: int, virtual_stage: int | None = None) -> bool:
        """Given a `virtual_stage`, whether that chunk is the first of the model."""
        return self._native.is_first_stage(rank, virtual_stage)

    def is_last_stage(self, rank: int, virtual_stage: int | None = None) -> bool:
        """Given a `virtual_stage`, whether that chunk is the last of the model."""
        return self._native.is_last_stage(rank, virtual_stage)

    def next_stage(self, rank: int) -> GlobalRank:
        """The rank's neighbour in the pipeline. It wraps around."""
        return GlobalRank(self._native.next_stage(rank))

    def prev_stage(self, rank: int) -> GlobalRank:
        """The rank's other neighbour."""
        return GlobalRank(self._native.prev_stage(rank))


class Plan:
    """Every group of a job, as arithmetic. Get one from `rankmesh.plan` or from a collection."""

    def __init__(self, native: _native.Plan) -> None:
        self._native = native

    def __repr__(self) -> str:
        meshes = (repr(self.mesh(name)) for name in self.mesh_names() or [""])
        return f"<Plan of {self.world_size()} ranks: {', '.join(meshes)}>"

    def world_size(self) -> int:
        """How many ranks the job has."""
        return self._native.world_size()

    def mesh(self, name: str = "") -> Mesh:
        """The only mesh, or one of `meshes`."""
        return Mesh(self._native.mesh(name))

    def mesh_names(self) -> list[str]:
        """Empty unless the spec has `meshes`."""
        return self._native.mesh_names()

    def group_names(self) -> list[str]:
        """Levels appear one by one, as "hcp.0", and a named mesh's groups as "trainer.tp"."""
        return self._native.group_names()

    def group_of(self, name: str, rank: int) -> list[GlobalRank] | None:
        """The group of that name that holds `rank`, if any does."""
        members = self._native.group_of(name, rank)
        return None if members is None else list(map(GlobalRank, members))

    def groups(self, name: str) -> list[list[GlobalRank]]:
        """Every group of that name, ordered by first member."""
        return [list(map(GlobalRank, members)) for members in self._native.groups(name)]

    def describe(self, rank: int) -> str:
        """Such as "rank 5 (tp 1, pp 1)"."""
        return self._native.describe(rank)

    def warnings(self) -> list[str]:
        """What is valid but likely a mistake."""
        return self._native.warnings()


def plan(spec: SpecSource = None, *, world_size: int | None = None, **mesh: Any) -> Plan:
    """Validates a spec, given as for `init`, and starts nothing."""
    return Plan(_native.Plan(read_spec(spec, mesh), world_size))
