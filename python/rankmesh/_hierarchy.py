from collections.abc import Sequence

from torch import Tensor

from . import _native
from ._controls import Timeout
from ._group import Group, Op
from ._ranks import GlobalRank


class Hierarchy:
    """Collectives over levels, innermost first: `pgs.hcp`, or `[pgs.node, pgs.cross_node]`.

    Results equal the flat group's, in the same order. Each of its ranks constructs this, once.
    """

    def __init__(self, levels: Sequence[Group]) -> None:
        self._names = [level.name() for level in levels]
        self._native = _native.Hierarchy([level._native for level in levels])

    def __repr__(self) -> str:
        return f"<Hierarchy of {', '.join(self._names)}>"

    def ranks(self) -> list[GlobalRank]:
        """The flat group's members."""
        return list(map(GlobalRank, self._native.ranks()))

    def all_reduce(self, tensor: Tensor, op: Op = "sum", *, timeout: Timeout | None = None) -> None:
        """As in Group. A timeout applies to each level's step."""
        self._native.all_reduce(tensor, op, timeout)

    def all_gather(self, tensor: Tensor, dim: int = 0, *, timeout: Timeout | None = None) -> Tensor:
        """As in Group."""
        return self._native.all_gather(tensor, dim, timeout)

    def reduce_scatter(
        self, tensor: Tensor, op: Op = "sum", dim: int = 0, *, timeout: Timeout | None = None
    ) -> Tensor:
        """As in Group, with equal shares."""
        return self._native.reduce_scatter(tensor, op, dim, timeout)
