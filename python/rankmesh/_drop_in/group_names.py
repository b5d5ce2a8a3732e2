"""Names a program's groups, so that all members choose the same name without communicating."""

import collections
import hashlib
import re
from collections.abc import Sequence

# The collection makes groups with these names for itself.
_RESERVED = ("world", "commit_step", "rankmesh_alone")
_UNNAMED = "group"


def stem_of(description: str) -> str:
    """Turns a `group_desc` into a name. A DeviceMesh describes its dimension dp as "mesh_dp"."""
    if description.startswith("mesh_"):  # torchtitan calls its dimension `loss` "loss_mesh".
        description = description.removeprefix("mesh_").removesuffix("_mesh")
    return re.sub("[^a-z0-9_]", "_", description.lower())[:40] or _UNNAMED


class GroupNames:
    """The names that have been given out in one job.

    torch makes every rank call `new_group` for every group, so each rank knows which names each
    other rank has. A name is never given out again, since only members see a group's destruction.
    """

    def __init__(self) -> None:
        # For each stem and each rank, the number in the rank's latest name with that stem.
        self._numbers: dict[str, dict[int, int]] = collections.defaultdict(dict)
        self._times_made: collections.Counter[str] = collections.Counter()
        self._of_framework: set[str] = set()
        self._calls_without_description = 0

    def is_used(self, stem: str, rank: int) -> bool:
        """Returns whether the rank has had a group with this stem."""
        return rank in self._numbers.get(stem, ())

    def take(self, stem: str, members: Sequence[int]) -> str:
        """Returns "dp" or, if a member has had that name, "dp-2" and so on. All ranks call it."""
        if stem == _UNNAMED:
            return self.take_without_description(None, members)
        numbers = self._numbers[stem]
        taken = int(stem in _RESERVED or stem in self._of_framework)
        number = 1 + max((numbers.get(member, taken) for member in members), default=taken)
        numbers.update(dict.fromkeys(members, number))
        return stem if number == 1 else f"{stem}-{number}"

    def take_without_description(self, planned: str | None, members: Sequence[int]) -> str:
        """Returns a name with the `planned` stem or, without one, "group", "group-2" and so on.

        Those numbers count the calls, because programs make groups such as `new_group([rank])`, for
        which each rank passes other members.
        """
        self._calls_without_description += 1
        if planned and planned != _UNNAMED:
            return self.take(planned, members)
        number = self._calls_without_description
        return _UNNAMED if number == 1 else f"{_UNNAMED}-{number}"

    def take_among_members(self, stem: str, members: Sequence[int]) -> str:
        """Names a group of which the other ranks know nothing, as in "dp-5f2c91ab"."""
        name = f"{stem}-{hashlib.sha256(repr(members).encode()).hexdigest()[:8]}"
        self._times_made[name] += 1
        return name if self._times_made[name] == 1 else f"{name}-{self._times_made[name]}"

    def take_for_framework(self, name: str) -> str:
        """Names a group of a framework, which closes its groups before it makes them again."""
        if name in self._numbers and name not in self._of_framework:
            return f"{name}-framework"
        self._of_framework.add(name)
        return name
