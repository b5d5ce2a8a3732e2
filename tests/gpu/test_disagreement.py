"""Members that disagree on a GPU call. The launch cannot tell, so the job fails afterwards."""

import contextlib
import time

import pytest
import torch
import torch.distributed as dist
from support import full, on_mesh

import rankmesh

# No test may pass by running into it.
LONG = {"timeout": "10min"}


def half(odd, *shape):
    return full(1, *shape, dtype=torch.float16 if odd else torch.bfloat16)


def transfer(group, odd):
    if group.rank() == 0:
        return group.send_async(half(odd, 8), 1)
    return group.recv_async(half(odd, 8), 0)


def split_sizes(group, odd):
    expected = [1, 2] if odd else [2, 2]
    output = full(0, sum(expected))
    dist.all_to_all_single(output, full(1, 4), expected, [2, 2], group=group.torch())


# Each makes the call, and has what the error must quote.
CALLS = {
    "dtype": (lambda g, odd: g.all_reduce(half(odd, 8)), r"\(float16\[8\].*bfloat16\[8\]"),
    "size": (lambda g, odd: g.all_reduce(full(1, 6 if odd else 8)), r"\[6\].*\[8\]"),
    "shape": (lambda g, odd: g.all_gather(full(1, *(2, 4)[:: 1 - 2 * odd])), r"4, 2.*2, 4"),
    "reduction": (lambda g, odd: g.all_reduce(full(1, 8), "max" if odd else "sum"), "max.*sum"),
    "root": (lambda g, odd: g.broadcast(full(1, 8), int(odd)), "root 1.*root 0"),
    "operation": (
        lambda g, odd: g.all_gather(full(1, 8)) if odd else g.all_reduce(full(1, 8)),
        "all_gather.*all_reduce",
    ),
    "transfer": (transfer, r"recv\(float16\[8\].*send\(bfloat16\[8\]"),
    "split sizes": (split_sizes, r"sends float32\[2\] to rank 1 .* expects float32\[1\]"),
}


@pytest.mark.parametrize("kind", CALLS)
def test_the_job_fails_by_itself_and_says_who_passed_what(kind):
    call, quoted = CALLS[kind]

    def body(pgs):
        pgs.dp.connect()
        try:
            call(pgs.dp, pgs.rank() == 1)
        except rankmesh.PeerError:
            assert pgs.has_failed()
        while not pgs.has_failed():
            time.sleep(0.01)
        with pytest.raises(rankmesh.PeerError, match=quoted) as caught:
            pgs.world.cpu().barrier()
        return caught.value.verdict.cause

    assert on_mesh(2, body, runtime=LONG) == ["different_operation"] * 2


def coalesced_barrier(pgs):
    group, options = pgs.world.torch(), dist.BarrierOptions()
    options.device, options.asyncOp = pgs.device(), True
    group._start_coalescing(pgs.device())
    group.barrier(options)
    group._end_coalescing(pgs.device()).wait()


WAITS = {
    "synchronize": lambda pgs: pgs.tp.all_reduce_async(full(1, 1)).synchronize(),
    "a barrier of all": lambda pgs: pgs.world.barrier(),
    "a barrier on the CPU": lambda pgs: pgs.world.cpu().barrier(),
    "a coalesced barrier": coalesced_barrier,
    "commit_step": lambda pgs: pgs.commit_step(),
    "close": lambda pgs: pgs.close(),
    "closing the group": lambda pgs: pgs.tp.close(),
}


@pytest.mark.parametrize("wait", WAITS)
def test_no_wait_succeeds_past_the_call(wait):
    """Ranks 0 and 1 disagree. A wait that they share must fail on ranks 2 and 3 too."""

    def body(pgs):
        pgs.commit_step()
        for group in (pgs.tp, pgs.world, pgs.world.cpu()):
            group.barrier()
        try:
            pgs.tp.all_reduce(half(pgs.rank() == 1, 8))
            WAITS[wait](pgs)
        except rankmesh.PeerError as error:
            return "bfloat16[8]" in str(error)
        with contextlib.suppress(rankmesh.PeerError):  # The others may have heard by now.
            pgs.close()
        return False

    told = on_mesh(4, body, runtime=LONG, tp=2)
    is_shared = "barrier" in wait or wait == "commit_step"
    assert all(told if is_shared else told[:2])


def test_one_of_many_is_named():
    """18 members are more than one rank asks by itself."""

    def body(pgs):
        pgs.dp.connect()
        x = full(0, 2, 4)
        with pytest.raises(rankmesh.PeerError, match=r"dp #3: rank 17 .*\[4, 2\]") as caught:  # noqa: PT012
            for step in range(10):
                pgs.dp.all_reduce(x.view(4, 2) if (step, pgs.rank()) == (2, 17) else x)
            pgs.commit_step()
        return caught.value.verdict.culprits

    assert on_mesh(18, body, runtime=LONG) == [[17]] * 18


def test_a_receive_that_is_posted_early_holds_up_no_wait():
    def body(pgs):
        x = full(pgs.rank(), 4)
        pgs.dp.connect(1 - pgs.rank())
        early = pgs.dp.recv_async(x, 1) if pgs.rank() == 0 else None
        pgs.dp.all_reduce_async(y := full(1, 4)).synchronize()
        pgs.dp.cpu().barrier()
        (early or pgs.dp.send_async(x, 0)).synchronize()
        return x[0].item(), y[0].item()

    assert on_mesh(2, body, runtime=LONG) == [(1, 2)] * 2


def test_closing_drops_receives_that_no_send_will_match():
    def body(pgs):
        peer = 1 - pgs.rank()
        pgs.dp.connect(peer)
        standing = pgs.dp.recv_async(full(0, 4), peer)
        pgs.dp.cpu().barrier()
        pgs.close()
        with pytest.raises(rankmesh.AbortedError, match="closed before the peer came"):
            standing.wait()
        return True

    assert all(on_mesh(2, body, runtime=LONG))
