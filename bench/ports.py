"""A port for the store of a job that a test or a benchmark starts."""

import contextlib
import socket
from collections.abc import Iterator


@contextlib.contextmanager
def reserved_port() -> Iterator[int]:
    """A port on which the job can listen, and which the kernel gives nobody else meanwhile.

    A port that was only found to be free can be taken before the job binds it. This one stays
    bound, but does not listen, and so does not keep a server with SO_REUSEADDR from binding it too.
    """
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]
