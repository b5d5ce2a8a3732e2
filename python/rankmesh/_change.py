from dataclasses import dataclass

from ._ranks import GlobalRank


@dataclass(frozen=True)
class Change:
    """What a regroup or a shrink has done.

    `lost` has the ranks whose processes were lost, by the numbers that they had. `previous_ranks`
    has, for each rank, the number that it had, which only a shrink changes.
    """

    generation: int
    lost: list[GlobalRank]
    previous_ranks: list[GlobalRank]
