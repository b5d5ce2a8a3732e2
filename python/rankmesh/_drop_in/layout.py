"""Finds the coordinates by which verdicts and status reports describe a program's ranks."""

import sys
from collections.abc import Iterator, Sequence

import torch

from .. import _native, _private
from .._spec import read_spec
from ..errors import SpecError
from .group_names import stem_of

# The keys of a spec that give a layout other than Megatron's.
OTHER_LAYOUTS = ("meshes", "mesh.axes", "mesh.preset")
_ABOUT_HOSTS = ("node", "cross_node", "domain", "cross_domain")


class Layout:
    """Gives the job its plan. That is the spec's if it has a mesh, or else a DeviceMesh's.

    Megatron lays out the ranks itself, and this class then does nothing.
    """

    def __init__(self, spec: _native.Spec, collection: _native.Collection) -> None:
        self._spec, self._collection = spec, collection
        self._plan: _native.Plan | None = None  # It is set if the spec's mesh is the layout.
        self.is_frameworks = False
        self._axis_count = 0
        has_mesh = _native.gives(spec, "mesh") or _native.gives(spec, "meshes")
        # Under Megatron, the spec may leave some sizes to the flags.
        if has_mesh and not (_private.INITIALIZE.module in sys.modules and self._is_megatrons()):
            self._plan = _native.describe_by(collection, spec)

    def leave_to_framework(self) -> None:
        self._plan, self.is_frameworks = None, True

    def take_back(self) -> None:
        """Call it when the framework has removed its layout."""
        self.is_frameworks, self._axis_count = False, 0

    def names_for(self, members: list[int]) -> Iterator[str]:
        """Yields the names of the spec's groups that have exactly these members."""
        if self._plan is not None and members:
            for name in self._plan.group_names():
                is_general = name.rpartition(".")[2] in ("world", *_ABOUT_HOSTS)
                if not is_general and self._plan.group_of(name, members[0]) == members:
                    yield name

    def require_planned(self, name: str, members: list[int]) -> None:
        """Raises a SpecError if the spec has a group of this name with other members."""
        if self._plan is not None and members and name in self._plan.group_names():
            planned = sorted(self._plan.group_of(name, members[0]) or [])
            if planned != sorted(members):
                _native.refuse(
                    self._spec,
                    "mesh",
                    f"in the spec, the group {name} of rank {members[0]} is {_brief(planned)}, "
                    f"but the program makes it {_brief(members)}",
                    "give the spec and the program the same sizes, or leave the spec's mesh out",
                )

    def note_mesh(self, grid: torch.Tensor, names: Sequence[str], *, is_root: bool) -> None:
        """Takes the coordinates from a DeviceMesh, if it says more than those before it.

        A new mesh replaces one that has as many axes, but a mesh derived from another does not.
        """
        axes = _axes_of(grid, names, self._collection.world_size())
        if self._plan or self.is_frameworks or not axes:
            return
        if len(axes) > self._axis_count or (is_root and len(axes) == self._axis_count):
            self._axis_count = len(axes)
            try:
                self._describe_by_axes(axes, "")
            except SpecError:  # An axis of a spec cannot be called `node`, for example.
                self._describe_by_axes(axes, "mesh_")

    def _describe_by_axes(self, axes: dict[str, int], prefix: str) -> None:
        listed = [{prefix + name: size} for name, size in axes.items()]
        _native.describe_by(self._collection, read_spec({"mesh": {"axes": listed}}, {}))

    def _is_megatrons(self) -> bool:
        return not any(_native.gives(self._spec, key) for key in OTHER_LAYOUTS)


def _axes_of(grid: torch.Tensor, names: Sequence[str], world_size: int) -> dict[str, int]:
    """Returns the sizes above 1 by name, fastest axis first, or nothing if no axes give this grid.

    Axes need a grid of the whole job, whose ranks are in order along some order of its dimensions.
    """
    dims = [dim for dim in range(grid.dim()) if grid.size(dim) > 1]
    dims.sort(key=lambda dim: int(grid.select(dim, 1).flatten()[0]))
    ones = [dim for dim in range(grid.dim()) if dim not in dims]
    if grid.permute(*ones, *reversed(dims)).flatten().tolist() != list(range(world_size)):
        return {}
    axes = {stem_of(f"mesh_{names[dim]}"): grid.size(dim) for dim in dims}
    return axes if len(axes) == len(dims) and list(axes) != ["world"] else {}


def _brief(ranks: list[int]) -> str:
    return f"{ranks}" if len(ranks) <= 8 else f"{str(ranks[:8])[:-1]}, ...] ({len(ranks)} ranks)"
