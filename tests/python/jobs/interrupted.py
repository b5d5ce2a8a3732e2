"""On 2 ranks: rank 0 gets SIGINT in calls that rank 1 never joins."""

import os
import signal
import threading

import pytest
import torch

import rankmesh


def interrupt(call):
    # The timer's thread needs the GIL, so this also shows that the call has released it.
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        call()


# A shell starts its background jobs with the signal ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)

with rankmesh.init(tp=2) as pgs:
    pgs.tp.barrier()
    if pgs.rank() == 0:
        interrupt(lambda: pgs.tp.all_reduce(torch.ones(1)))
        signal.signal(signal.SIGINT, signal.default_int_handler)
        interrupt(pgs.mp.recv_async(torch.ones(1), 1).wait)
        interrupt(lambda: pgs.tp_cp.call(1, "never_served"))

        # A program's own handler means that it wants to go on.
        seen = []
        signal.signal(signal.SIGINT, lambda *_: seen.append(True))
        threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
        threading.Timer(0.5, pgs.world.send_object, ["go", 1]).start()
        assert (pgs.world.recv_object(1), seen) == ("go", [True])
        signal.signal(signal.SIGINT, signal.default_int_handler)
    else:
        pgs.world.send_object(pgs.world.recv_object(0), 0)

if pgs.rank() == 0:
    interrupt(lambda: rankmesh.init(tp=2))
print("done")
