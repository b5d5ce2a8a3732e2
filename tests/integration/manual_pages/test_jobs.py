"""The examples of docs/jobs.md."""

import pytest

import rankmesh


def python_1(run):
    world = run()["pgs"].world
    assert world.size() == 4
    with pytest.raises(rankmesh.AbortedError):
        world.barrier()


def python_2(run):
    with rankmesh.init() as pgs:
        custom = run(pgs=pgs)["custom"]
        assert (custom.tp, custom["hcp.1"]) == (pgs.node, pgs.cross_node)
