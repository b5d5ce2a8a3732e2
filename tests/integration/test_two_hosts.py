import json
import os
import sys

import pytest
from hosts import Host, finish, require_root

# A host's ranks share torchrun's unbuffered pipe, so each writes its line in one piece.
CALL_COUNTERPART = r"""
import socket, sys, rankmesh
with rankmesh.init() as pgs:
    where = pgs.cross_node.remote(lambda: (socket.gethostname(), pgs.node.rank()), name="where")
    host, local = where()
    sys.stdout.write(f"{socket.gethostname()} {pgs.node.rank()} called {host} {local}\n")
"""

SHRINKS = """
import rankmesh
with rankmesh.init({"runtime": {"device": "cpu"}}) as pgs:
    pgs.world.barrier()
    pgs.set_timeout(2)
    print("met", flush=True)
    try:
        while True:
            pgs.world.barrier()
    except rankmesh.CommunicationError:
        pass
    print("went on with", pgs.shrink("dp").world.all_gather_object(pgs.rank()))
"""


@pytest.fixture
def hosts(tmp_path):
    require_root()
    with (
        Host("alpha", tmp_path, "10.77.0.2 beta\n") as alpha,
        Host("beta", tmp_path, "10.77.0.1 alpha\n") as beta,
    ):
        alpha.join(beta, "wire", "10.77.0.1", "10.77.0.2")
        yield alpha, beta


def check_by_hand(placement, path):
    """`rankmesh check` with a rank on each of these hosts, and no launcher."""
    job = {
        "WORLD_SIZE": str(len(placement)),
        "MASTER_ADDR": "alpha",
        "MASTER_PORT": "29500",
        "OMP_NUM_THREADS": "1",
    }
    return [
        host.start("rankmesh", "check", path, "--json", env=os.environ | job | {"RANK": str(rank)})
        for rank, host in enumerate(placement)
    ]


def test_two_torchrun_agents_and_a_call_between_counterparts(hosts, spec):
    path = spec(
        "{world_size: 4, cluster: {ranks_per_node: 2}, runtime: {device: cpu, timeout: 60s}}"
    )
    command = [
        "rankmesh",
        "launch",
        path,
        "--with",
        "torchrun",
        "--",
        sys.executable,
        "-c",
        CALL_COUNTERPART,
    ]
    agents = [host.start(*command, env=os.environ | {"MASTER_ADDR": "alpha"}) for host in hosts]
    alpha, beta = map(finish, agents)
    for local in (0, 1):
        assert f"alpha {local} called beta {local}" in alpha
        assert f"beta {local} called alpha {local}" in beta


def test_a_job_is_asked_from_another_host_than_its_stores(hosts):
    _alpha, beta = hosts
    program = (
        "import time, rankmesh; p = rankmesh.init(); print('met', flush=True); time.sleep(600)"
    )
    job = os.environ | {"WORLD_SIZE": "2", "MASTER_ADDR": "alpha", "MASTER_PORT": "29500"}
    ranks = [
        host.start(sys.executable, "-c", program, env=job | {"RANK": str(rank)})
        for rank, host in enumerate(hosts)
    ]
    assert all("met\n" in iter(rank.stdout.readline, "") for rank in ranks)
    report = json.loads(beta.run("rankmesh", "status", "--json", env=job))
    assert [rank["host"] for rank in report["ranks"]] == ["alpha", "beta"]


@pytest.mark.lengthy
@pytest.mark.parametrize(("on_alpha", "winners"), [(2, [0, 1]), (1, [1, 2, 3])])
def test_only_one_side_of_a_cut_cable_goes_on(hosts, on_alpha, winners):
    job = os.environ | {"WORLD_SIZE": "4", "MASTER_ADDR": "alpha", "MASTER_PORT": "29500"}
    ranks = [
        hosts[rank >= on_alpha].start(sys.executable, "-c", SHRINKS, env=job | {"RANK": str(rank)})
        for rank in range(4)
    ]
    assert all("met\n" in iter(rank.stdout.readline, "") for rank in ranks)
    hosts[0].run("ip", "link", "set", "wire", "down")
    for rank, process in enumerate(ranks):
        phrase = f"went on with {winners}" if rank in winners else "may be going on without them"
        assert phrase in finish(process, succeeds=rank in winners)


def test_hosts_with_unequal_numbers_of_ranks(hosts, spec):
    alpha, beta = hosts
    outputs = list(map(finish, check_by_hand([alpha, beta, alpha], spec("runtime: {device: cpu}"))))
    report = json.loads(outputs[0].splitlines()[-1])
    assert (report["passed"], report["nodes"]) == (True, 2)
    assert report["groups"]["node"]["slowest"]["ranks"] == [0, 2]


@pytest.mark.parametrize(
    ("text", "phrases"),
    [
        (
            "runtime: {device: cpu, interface: ib0, timeout: 3s}",
            ["no interface 'ib0'", "wire (10.77.0."],
        ),
        (
            "runtime: {device: cpu, interface: island, timeout: 3s}",
            ["10.1.0.1", "10.2.0.1", "cannot be reached"],
        ),
        (
            "{mesh: {tp: 2}, groups: {tp: {within_node: true}}, runtime: {device: cpu}}",
            ["within a node", "rank 1 on node 1"],
        ),
    ],
)
def test_what_the_real_hosts_do_not_allow_is_explained(hosts, spec, text, phrases):
    for number, host in enumerate(hosts, 1):
        host.run("ip", "link", "add", "island", "type", "veth", "peer", "name", "shore")
        host.run("ip", "address", "add", f"10.{number}.0.1/24", "dev", "island")
        host.run("sh", "-c", "ip link set island up && ip link set shore up")
    for rank in check_by_hand(hosts, spec(text)):
        output = finish(rank, succeeds=False)
        for phrase in phrases:
            assert phrase in output
