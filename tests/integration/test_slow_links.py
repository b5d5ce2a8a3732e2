"""`rankmesh check` on hosts behind a switch, one of whose links is throttled."""

import contextlib
import json
import os
import re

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
    configure(host, "tc qdisc add dev wire root tbf rate 30mbit burst 32kb latency 1s")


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


def throttled_in(report):
    """Returns the lines about links that are as slow as the throttle.

    On a busy machine, the command also names ranks that had to wait for a core.
    """
    return re.findall(r"^slow: .*: 0\.00\d GB/s .*", report, re.MULTILINE)


def test_a_slow_node_is_named(hosts, path):
    ranks = [(hosts[name], name) for name in NAMES for _ in range(2)]
    assert not throttled_in(check(path, ranks))
    throttle(hosts["gamma"])
    (line,) = throttled_in(check(path, ranks))
    assert line.startswith("slow: node 2 (gamma), with ranks [4, 5]: ")
    assert "GB/s to other nodes" in line


def test_a_slow_rank_is_told_from_its_node_even_among_two_nodes(hosts, path):
    throttle(hosts["delta"])
    ranks = [(hosts["alpha"], "near")] * 3 + [(hosts[name], "far") for name in NAMES[1:]]
    report = check(path, ranks, "--json", "--set", "runtime.cpu_backend=gloo")
    slow = json.loads(report.splitlines()[-1])["slow"]
    slow = [each for each in slow if each["bandwidth_gbps"] < 0.01]
    assert [(each["host"], each["ranks"], each["link"]) for each in slow] == [
        ("far", [5], "within the node"),
        ("far", [5], "to other nodes"),
    ]


def test_ranks_of_one_node_in_two_network_namespaces_use_gloo_and_say_why(hosts, path):
    report = check(path, [(hosts[name], "one") for name in NAMES[:2]])
    assert re.search("uses Gloo instead of shared memory, .* another network namespace", report)
