class GlobalRank(int):
    """A rank's number within the whole job.

    Where a method takes a root or a peer, a plain int means a rank within the group instead.
    """

    __slots__ = ()
