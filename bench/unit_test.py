"""Runs the test of examples/fsdp_tp_test.py twice, on the ranks that the argument names.

With "threads" they are those of `run_ranks`. With "processes" they are those of DTensorTestBase,
torch's MultiProcessTestCase for DTensor. Each of those imports this file, as it would any test's.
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
    from torch.distributed.device_mesh import init_device_mesh
    from torch.testing._internal.distributed._tensor import common_dtensor

    class OnProcesses(common_dtensor.DTensorTestBase):
        world_size = 8
        device_type = "cpu"

        @common_dtensor.with_comms
        def test(self) -> None:
            mesh = init_device_mesh("cpu", (4, 2), mesh_dim_names=("dp", "tp"))
            example.check_against_unsharded(mesh)


def time_the_test() -> float:
    case: unittest.TestCase = unittest.FunctionTestCase(example.test_matches_an_unsharded_run)
    if sys.argv[1] == "processes":
        case = OnProcesses("test")
    start = time.monotonic()
    result = unittest.TextTestRunner().run(case)
    if not result.wasSuccessful() or result.skipped:
        sys.exit("the test did not pass")
    return time.monotonic() - start


if __name__ == "__main__":
    imports = time.monotonic() - START
    first, second = time_the_test(), time_the_test()
    print("SAMPLES", json.dumps({"first": [first], "second": [second], "whole": [imports + first]}))
