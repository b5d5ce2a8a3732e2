"""Runs a job on four network namespaces with four ranks each, and prints what rank 0 prints.

usage: nodes.py MICROSECONDS COMMAND...

It must itself run in a network namespace of its own, which becomes the switch. MICROSECONDS is the
delay of a packet from one node to another, and may be 0.
"""

import contextlib
import fcntl
import os
import struct
import subprocess
import sys
from typing import Any

from measuring import NATIVE

NODES, RANKS_PER_NODE = 4, 4
TUNSETIFF, TUN_WITHOUT_HEADER = 0x400454CA, 0x1001


def start(stack: contextlib.ExitStack, *command: object, **options: Any) -> "subprocess.Popen[str]":
    process = stack.enter_context(subprocess.Popen(list(map(str, command)), text=True, **options))
    stack.callback(process.kill)
    return process


def run(line: str) -> None:
    subprocess.run(line.split(), check=True)


def make_node(stack: contextlib.ExitStack) -> int:
    """Returns the ID of a process that holds a new network namespace."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    holder = start(stack, "unshare", "--net", "sh", "-c", "echo; exec cat", **pipes)
    assert holder.stdout is not None
    holder.stdout.readline()
    return holder.pid


def join_by_bridge(nodes: list[int]) -> None:
    run("ip link add hub up type bridge")
    for number, node in enumerate(nodes):
        run(f"ip link add port{number} up master hub type veth peer name wire netns {node}")


def join_with_delay(stack: contextlib.ExitStack, nodes: list[int], microseconds: int) -> None:
    devices = [os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK) for _ in nodes]
    for device, node in zip(devices, nodes, strict=True):
        fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH", b"wire", TUN_WITHOUT_HEADER))
        run(f"ip link set wire mtu 65000 netns {node}")
    line = start(stack, NATIVE, "delay", microseconds, stdin=subprocess.PIPE, pass_fds=devices)
    assert line.stdin is not None
    print(*devices, file=line.stdin)
    line.stdin.close()
    # Under SCHED_BATCH, a packet that is due would also wait for a rank to leave its core.
    os.sched_setscheduler(line.pid, os.SCHED_OTHER, os.sched_param(0))


def main(microseconds: int, command: list[str]) -> int:
    with contextlib.ExitStack() as stack:
        nodes = [make_node(stack) for _ in range(NODES)]
        if microseconds:
            join_with_delay(stack, nodes, microseconds)
        else:
            join_by_bridge(nodes)
        ranks: list[subprocess.Popen[str]] = []
        for number, node in enumerate(nodes, 1):
            inside = f"nsenter --target={node} --net"
            run(f"{inside} ip address add 10.79.0.{number}/24 dev wire")
            for device in ("lo", "wire"):
                run(f"{inside} ip link set {device} up")
            for _ in range(RANKS_PER_NODE):
                variables = {
                    "RANK": str(len(ranks)),
                    "WORLD_SIZE": str(NODES * RANKS_PER_NODE),
                    "MASTER_ADDR": "10.79.0.1",
                    "MASTER_PORT": "29500",
                    "GLOO_SOCKET_IFNAME": "wire",
                    "RANKMESH_HOST": f"node{number}",
                }
                ranks.append(start(stack, *inside.split(), *command, env=os.environ | variables))
        return int(any(rank.wait() for rank in ranks))


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2:]))
