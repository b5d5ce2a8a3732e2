"""Waits for other ranks without a time limit, for as long as they are alive."""

from ._group import Group
from .errors import RemoteError, TimeoutError

_IS_DONE = "rankmesh.is_done"


def wait_until_all_done(group: Group) -> None:
    """Returns once every member has called it. Raises if a member is lost before that.

    A member shows that it is done by serving a function. The first member serves it only once all
    the others do, so they need to ask nobody else. No collective runs until then, which leaves the
    group free for the collectives of served functions.
    """
    is_first = group.rank() == 0
    for peer in range(1, group.size()) if is_first else ():
        _wait_until_served(group, peer)
    group.serve(_IS_DONE, lambda: None)
    try:
        if not is_first:
            _wait_until_served(group, 0)
        group.cpu().barrier()  # No member may close before the others have heard from it.
    finally:
        group.unserve(_IS_DONE)
    group.cpu().barrier()  # Otherwise a member's next wait could find this one's function.


def _wait_until_served(group: Group, peer: int) -> None:
    """A live peer says that it does not serve the function yet, and a frozen one says nothing."""
    while True:
        try:
            group.call(peer, _IS_DONE)
            return
        except RemoteError:
            pass
        except TimeoutError as error:
            if error.verdict.cause != "late":
                raise
