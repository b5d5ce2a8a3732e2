from collections.abc import Sequence

from torch import Tensor

from . import _native
from ._controls import Timeout
from ._group import Group, Op
from ._ranks import GlobalRank


class Hierarchy:
    """Runs collectives level by level, over groups that are listed innermost first.

    Typical levels are `pgs.hcp` and `[pgs.node, pgs.cross_node]`. The results, and their order, are
    the same as on the flat group of all their ranks. Each of those ranks must construct this once.
    """

    def __init__(self, levels: Sequence[Group]) -> None:
        self._names = [level.name() for level in levels]
        self._native = _native.Hierarchy([level._native for level in levels])

    def __repr__(self) -> str:
        return f"<Hierarchy of {', '.join(self._names)}>"

    def ranks(self) -> list[GlobalRank]:
        """Returns the members of the flat group, in its order."""
        return list(map(GlobalRank, self._native.ranks()))

    def all_reduce(self, tensor: Tensor, op: Op = "sum", *, timeout: Timeout | None = None) -> None:
        """Works as `Group.all_reduce`. The timeout applies to each level separately."""
        self._native.all_reduce(tensor, op, timeout)

    def all_gather(self, tensor: Tensor, dim: int = 0, *, timeout: Timeout | None = None) -> Tensor:
        """Works as `Group.all_gather`."""
        return self._native.all_gather(tensor, dim, timeout)

    def reduce_scatter(
        self, tensor: Tensor, op: Op = "sum", dim: int = 0, *, timeout: Timeout | None = None
    ) -> Tensor:
        """Works as `Group.reduce_scatter`, with equal shares."""
        return self._native.reduce_scatter(tensor, op, dim, timeout)
