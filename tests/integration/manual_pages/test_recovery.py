"""The examples of docs/recovery.md."""

import contextlib
import types

from manual import example, runs

import rankmesh
from rankmesh.testing import Fault, run_ranks


@runs("python_1")
def test_a_spare_replaces_a_rank_that_dies(spec):
    def body(pgs):
        restored, trained = [], []
        names = {
            "rankmesh": types.SimpleNamespace(init=lambda: contextlib.nullcontext(pgs)),
            "restore_state": lambda dp: restored.append(dp.broadcast_object("state", 0)),
            "train": lambda pgs: trained.append(pgs.dp.all_gather_object(pgs.launcher_rank())),
        }
        exec(example("recovery", "python_1"), names)
        return pgs.last_change().lost, restored[-1], trained

    death = Fault("die", 2, "dp", "all_gather_object")
    results = run_ranks(spec(example("recovery", "yaml_1")), body, faults=[death])
    assert results[0] == ([2], "state", [[0, 1, 16, *range(3, 16)]])


@runs("python_2")
def test_shrinking_drops_the_broken_replica():
    def body(pgs):
        if pgs.rank() == 2:
            return pgs.close()
        try:
            exec(example("recovery", "python_2"), names := {"pgs": pgs})
        except rankmesh.ExcludedError:
            return "excluded"
        with names["smaller"] as smaller:
            return smaller.rank(), names["old_rank"]

    results = run_ranks({"world_size": 6, "mesh": {"tp": 2}}, body)
    assert results == [(0, 0), (1, 1), None, "excluded", (2, 4), (3, 5)]
