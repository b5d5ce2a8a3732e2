class GlobalRank(int):
    """A rank within the whole job. As a root or a peer, a plain int is a rank within the group."""

    __slots__ = ()
