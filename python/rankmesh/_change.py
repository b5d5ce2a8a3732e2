from dataclasses import dataclass

from ._ranks import GlobalRank


@dataclass(frozen=True)
class Change:
    """The result of a regroup or a shrink.

    `lost` lists the ranks whose processes were lost, by their old numbers. `previous_ranks[r]` is
    the number that rank `r` had before, which differs from `r` only after a shrink.
    """

    generation: int
    lost: list[GlobalRank]
    previous_ranks: list[GlobalRank]
