"""Reserves a port for the store of a job that a test or a benchmark starts."""

import contextlib
import socket
from collections.abc import Iterator


@contextlib.contextmanager
def reserved_port() -> Iterator[int]:
    """Yields a port on which the job can listen, and which the kernel will not give to others.

    If we only looked for a free port, another process could take it before the job binds it. So we
    keep it bound. Our socket never listens, so a server that sets SO_REUSEADDR can still bind it.
    """
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]
