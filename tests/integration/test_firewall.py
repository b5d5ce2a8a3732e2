"""A firewall that rejects makes living ranks look like ones that have ended."""

import os
import subprocess
import sys

import pytest
from hosts import Host, finish, require_root

# A line of input makes a rank shrink, and the end of its input lets it close.
SHRINKS_WHEN_TOLD = """
import sys, rankmesh
with rankmesh.init({"runtime": {"device": "cpu", "timeout": "30s"}}) as pgs:
    pgs.world.barrier()
    pgs.set_timeout(1)
    print("met", flush=True)
    sys.stdin.readline()
    with pgs.shrink("dp") as smaller:
        smaller.set_timeout(30)
        print("went on with", smaller.world.all_gather_object(pgs.rank()), flush=True)
        sys.stdin.read()
"""
WITH_RESETS = "meta l4proto tcp reject with tcp reset"
WITH_ICMP = "reject with icmp type port-unreachable"


@pytest.fixture
def job(tmp_path):
    """Ranks 0 and 1 on alpha, and rank 2 on beta. Gives both hosts, and the ranks."""
    require_root("nft")
    with (
        Host("alpha", tmp_path, "10.77.0.2 beta\n") as alpha,
        Host("beta", tmp_path, "10.77.0.1 alpha\n") as beta,
    ):
        alpha.join(beta, "wire", "10.77.0.1", "10.77.0.2")
        variables = os.environ | {"WORLD_SIZE": "3", "MASTER_ADDR": "alpha", "MASTER_PORT": "29500"}
        ranks = [
            host.start(
                sys.executable,
                "-c",
                SHRINKS_WHEN_TOLD,
                env=variables | {"RANK": str(rank), "RANKMESH_INTERFACE": "wire"},
                stdin=subprocess.PIPE,
            )
            for rank, host in enumerate([alpha, alpha, beta])
        ]
        assert all("met\n" in iter(rank.stdout.readline, "") for rank in ranks)
        yield (alpha, beta), ranks


def reject(hosts, how):
    """The other host's rejections are let in, so that both sides see them."""
    for host in hosts:
        host.run(
            "nft",
            "add table ip wall;"
            "add chain ip wall in { type filter hook input priority 0; };"
            "add rule ip wall in meta l4proto icmp accept;"
            "add rule ip wall in tcp flags rst accept;"
            f"add rule ip wall in iifname wire {how}",
        )
    to_the_store = hosts[1].start(
        "bash", "-c", ": </dev/tcp/alpha/29500", env=os.environ | {"LC_ALL": "C"}
    )
    assert "Connection refused" in finish(to_the_store, succeeds=False)


def tell_to_shrink(ranks):
    for rank in ranks:
        rank.stdin.write("\n")
        rank.stdin.flush()


@pytest.mark.lengthy
@pytest.mark.parametrize("how", [WITH_RESETS, WITH_ICMP], ids=["resets", "icmp"])
def test_only_the_majority_goes_on(job, how):
    hosts, ranks = job
    reject(hosts, how)
    tell_to_shrink(ranks)
    refusal = finish(ranks[2], succeeds=False)
    assert "RecoveryError" in refusal
    assert "may be going on without them" in refusal
    for rank in (ranks[1], ranks[0]):  # The store's host ends last.
        assert "went on with [0, 1]" in finish(rank)


@pytest.mark.lengthy
@pytest.mark.parametrize("how", [WITH_RESETS, WITH_ICMP], ids=["resets", "icmp"])
def test_the_minority_does_not_go_on_once_the_majority_has_ended_and_the_network_healed(job, how):
    hosts, ranks = job
    reject(hosts, how)
    tell_to_shrink(ranks[:2])
    for rank in ranks[:2]:
        assert "went on with [0, 1]\n" in iter(rank.stdout.readline, "")
    for host in hosts:
        host.run("nft", "delete table ip wall")
    for rank in ranks[:2]:
        rank.kill()
        rank.wait()
    tell_to_shrink(ranks[2:])
    assert "RecoveryError" in finish(ranks[2], succeeds=False)


def test_the_last_survivor_goes_on_when_the_other_hosts_ranks_are_killed(job):
    _hosts, ranks = job
    for rank in ranks[:2]:
        rank.kill()
    tell_to_shrink(ranks[2:])
    assert "went on with [2]" in finish(ranks[2])
