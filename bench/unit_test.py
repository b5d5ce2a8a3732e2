"""Runs the test of examples/fsdp_tp_test.py once, on the ranks that the argument names.

With "threads" they are those of `run_ranks`. With "processes" they are those of torch's own
MultiProcessTestCase, each of which imports this file again, as it would a file of tests.
"""

import importlib
import json
import sys
import time
import unittest
from pathlib import Path

START = time.monotonic()
sys.path.append(str(Path(__file__).parents[1] / "examples"))
example = importlib.import_module("fsdp_tp_test")

if sys.argv[1] == "processes":
    import torch.distributed as dist
    from torch.distributed.device_mesh import init_device_mesh
    from torch.testing._internal.common_distributed import MultiProcessTestCase

    class OnProcesses(MultiProcessTestCase):
        world_size = 8

        def setUp(self) -> None:
            super().setUp()
            self._spawn_processes()

        def test(self) -> None:
            store = f"file://{self.file_name}"
            dist.init_process_group("gloo", store, rank=self.rank, world_size=self.world_size)
            mesh = init_device_mesh("cpu", (4, 2), mesh_dim_names=("dp", "tp"))
            example.check_against_unsharded(mesh)
            dist.barrier()
            dist.destroy_process_group()

    case: unittest.TestCase = OnProcesses("test")
else:
    case = unittest.FunctionTestCase(example.test_matches_an_unsharded_run)

if __name__ == "__main__":
    imported = time.monotonic()
    result = unittest.TextTestRunner().run(case)
    end = time.monotonic()
    if not result.wasSuccessful() or result.skipped:
        sys.exit("the test did not pass")
    print("SAMPLES", json.dumps({"test": [end - imported], "whole": [end - START]}))
