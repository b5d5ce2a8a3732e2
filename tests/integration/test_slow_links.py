"""`rankmesh check` on hosts behind a switch, one of whose links is throttled."""

import contextlib
import json
import os

import pytest
from hosts import Host, finish, require_root

NAMES = ["alpha", "beta", "gamma", "delta"]


def configure(host, command):
    host.run(*command.split())


@pytest.fixture
def hosts(tmp_path):
    require_root("tc")
    with contextlib.ExitStack() as stack:
        switch = stack.enter_context(Host("switch", tmp_path))
        configure(switch, "ip link add hub up type bridge")
        found = {}
        for number, name in enumerate(NAMES, 1):
            host = found[name] = stack.enter_context(Host(name, tmp_path))
            link = f"ip link add {name} up master hub type veth peer name wire netns {host.pid}"
            configure(switch, link)
            configure(host, f"ip address add 10.78.0.{number}/24 dev wire")
            configure(host, "ip link set wire up")
        yield found


def throttle(host):
    configure(host, "tc qdisc add dev wire root tbf rate 100mbit burst 32kb latency 200ms")


def check(path, ranks, *options):
    """`ranks` has each one's network and the name of its node."""
    job = {"WORLD_SIZE": str(len(ranks)), "MASTER_ADDR": "10.78.0.1", "MASTER_PORT": "29500"}
    started = [
        host.start(
            *("rankmesh", "check", path, "--bytes=262144", *options),
            env=os.environ | job | {"RANK": str(rank), "RANKMESH_HOST": node},
        )
        for rank, (host, node) in enumerate(ranks)
    ]
    report, *_ = map(finish, started)
    return report


@pytest.fixture
def path(spec):
    return spec("{mesh: {axes: {all: auto}}, runtime: {device: cpu, timeout: 60s}}")


def test_a_slow_node_is_named(hosts, path):
    ranks = [(hosts[name], name) for name in NAMES for _ in range(2)]
    assert "slow: " not in check(path, ranks)
    throttle(hosts["gamma"])
    lines = [line for line in check(path, ranks).splitlines() if line.startswith("slow: ")]
    assert len(lines) == 1
    assert lines[0].startswith("slow: node 2 (gamma), with ranks [4, 5]: 0.0")
    assert "GB/s to other nodes" in lines[0]


@pytest.mark.parametrize(
    ("backend", "links"),
    [("gloo", ["within the node", "to other nodes"]), ("auto", ["to other nodes"])],
)
def test_a_slow_rank_is_told_from_its_node_even_among_two_nodes(hosts, path, backend, links):
    """Shared memory goes around the slow wire."""
    throttle(hosts["delta"])
    ranks = [(hosts["alpha"], "near")] * 3 + [(hosts[name], "far") for name in NAMES[1:]]
    report = check(path, ranks, "--json", "--set", f"runtime.cpu_backend={backend}")
    slow = json.loads(report.splitlines()[-1])["slow"]
    assert [(each["host"], each["ranks"], each["link"]) for each in slow] == [
        ("far", [5], link) for link in links
    ]
    assert all(each["bandwidth_gbps"] < 0.02 < each["usual_gbps"] for each in slow)
