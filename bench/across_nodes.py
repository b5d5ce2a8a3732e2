"""One rank of the job that nodes.py starts. It measures calls on a group that spans the nodes."""

import contextlib
import ctypes
import json
import os
import socket
import struct
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from ranks import Work, race, samples

import rankmesh

DATA_SEGMENTS_OUT = 156  # the offset of that counter in struct tcp_info
COUNTED_CALLS = 20


def segments_to_other_nodes() -> list[int]:
    """Returns the data segments that each of this rank's sockets to other nodes has sent."""
    counts = []
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            if not os.readlink(f"/proc/self/fd/{name}").startswith("socket:"):
                continue
            with socket.socket(fileno=os.dup(int(name))) as each:
                info = each.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, DATA_SEGMENTS_OUT + 4)
                if each.getpeername()[0] != each.getsockname()[0]:
                    counts.append(struct.unpack_from("I", info, DATA_SEGMENTS_OUT)[0])
    return counts


def count(meeting: rankmesh.Group, work: Work) -> list[int]:
    """Returns how many sockets and segments between nodes `work` adds in the whole job."""
    meeting.barrier()
    before = segments_to_other_nodes()
    meeting.barrier()
    work()
    meeting.barrier()
    after = segments_to_other_nodes()
    ends, segments = map(
        sum,
        zip(
            *meeting.all_gather_object([len(after) - len(before), sum(after) - sum(before)]),
            strict=True,
        ),
    )
    return [ends // 2, segments]


def repeat(work: Work) -> None:
    for _ in range(COUNTED_CALLS):
        work()


def main() -> None:
    # c10d would ask a name server about every connection to a store.
    ctypes.CDLL(None)["__nss_configure_lookup"](b"hosts", b"files")
    dist.init_process_group("gloo")
    with rankmesh.init(device="cpu") as pgs:
        meeting, ours = pgs.world, pgs.dp
        made: list[Any] = []
        samples["sockets/rankmesh"] = [count(meeting, ours.barrier)[0]]
        samples["sockets/torch"] = [count(meeting, lambda: made.append(dist.new_group()))[0]]
        small = {"step": 7, "loss": 0.5}
        slots: list[Any] = [None] * pgs.world_size()
        one, large = torch.zeros(1), torch.zeros(1 << 20)
        # Each case has a call on a Group, and the same call through torch.distributed.
        cases: dict[str, tuple[Work, partial[Any]]] = {
            "barrier": (ours.barrier, partial(dist.barrier)),
            "broadcast_object": (
                partial(ours.broadcast_object, small, 0),
                partial(dist.broadcast_object_list, [small], 0),
            ),
            "all_gather_object": (
                partial(ours.all_gather_object, small),
                partial(dist.all_gather_object, slots, small),
            ),
            "all_reduce of 4 B": (partial(ours.all_reduce, one), partial(dist.all_reduce, one)),
            "broadcast of 4 MiB": (
                partial(ours.broadcast, large, 0),
                partial(dist.broadcast, large, 0),
            ),
            "all_reduce of 4 MiB": (
                partial(ours.all_reduce, large),
                partial(dist.all_reduce, large),
            ),
        }
        for name, (own, through_torch) in cases.items():
            stock = partial(through_torch, group=made[0])
            contenders: dict[str, Work] = {"rankmesh": own, "torch": stock}
            race(
                meeting,
                name,
                **contenders,
                **{"torch()": partial(through_torch, group=ours.torch())},
            )
            if "MiB" in name:
                continue
            idle = count(meeting, lambda: None)[1]
            for contender, work in contenders.items():
                segments = count(meeting, partial(repeat, work))[1] - idle
                samples[f"segments of {name}/{contender}"] = [segments / COUNTED_CALLS]
        if pgs.rank() == 0:
            print("SAMPLES", json.dumps(samples), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
