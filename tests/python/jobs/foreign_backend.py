"""On 2 ranks: `runtime.backend` names a backend that this program registers."""

import pytest
import torch
import torch.distributed as dist

import rankmesh

made = []


class Doubling(dist.ProcessGroup):
    """Written in Python, and wrong in a way that shows that it was used."""

    def __init__(self, store, rank, size, timeout):
        super().__init__(rank, size)
        self.gloo = dist.ProcessGroupGloo(store, rank, size, timeout)

    def allreduce(self, tensors, options):
        tensors[0].mul_(2)
        return self.gloo.allreduce(tensors, options)


def extended(options, _):
    made.append((options.group_id, options.global_ranks_in_group))
    return dist.ProcessGroupGloo(
        options.store, options.group_rank, options.group_size, options.timeout
    )


dist.Backend.register_backend("doubling", Doubling, devices=["cpu"])
dist.Backend.register_backend("extended", extended, extended_api=True, devices=["cpu"])

with rankmesh.init({"runtime": {"backend": "doubling"}}) as pgs:
    pgs.dp.all_reduce(x := torch.ones(3))
    pgs.dp.cpu().all_reduce(y := torch.ones(3))
    assert (x.tolist(), y.tolist()) == ([4] * 3, [2] * 3)

with rankmesh.init({"runtime": {"backend": "extended"}}, tp=2) as pgs:
    assert made == []
    assert pgs.tp.all_gather_object(pgs.rank()) == [0, 1]
    assert made == [("tp", [0, 1])]
    assert pgs.tp.ring_shift(torch.tensor(pgs.rank())).item() == 1 - pgs.rank()

    pgs.set_checks(mismatch=True)
    transfer = pgs.tp.recv if pgs.rank() else pgs.tp.send
    with pytest.raises(rankmesh.MismatchError, match=r"send\(float32\[8\]"):
        transfer(torch.ones(4 if pgs.rank() else 8), 1 - pgs.rank())
    transfer(x := torch.full([4], float(pgs.rank())), 1 - pgs.rank())
    assert x.tolist() == [0] * 4

with pytest.raises(rankmesh.SetupError, match=r"'absent', which is not registered.*doubling"):
    rankmesh.init({"runtime": {"backend": "absent"}})
print("done")
