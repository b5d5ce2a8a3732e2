"""Runs the installed torch's own distributed tests on 3 ranks, and prints their outcomes as JSON.

The default group is ours, as are those that the suite's helpers make. A test that fails is run on
stock Gloo too. Arguments name the tests, if not all.
"""

import json
import multiprocessing
import os
import sys
import tempfile
import time
import unittest
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta
from pathlib import Path

import torch.distributed as dist

import rankmesh

os.environ |= {"BACKEND": "gloo", "WORLD_SIZE": "3", "GLOO_SOCKET_IFNAME": "lo"}

from torch.testing._internal import common_distributed, common_utils

# It asks for 8 ranks, and the tests that it guards need 3.
common_distributed.skip_if_small_worldsize = lambda test: test

from torch.testing._internal.distributed import distributed_test as suite  # noqa: E402

FORK = multiprocessing.get_context("fork")
SKIPPED = {skip.exit_code for skip in common_distributed.TEST_SKIPS.values()}


class OnStock(suite.TestDistBackend, suite.DistributedTest._DistTestBase):
    def open(self, store, timeout):
        dist.init_process_group("gloo", store=store, rank=self.rank, world_size=3, timeout=timeout)

    def close(self):
        dist.destroy_process_group()


class OnOurs(OnStock):
    def open(self, store, timeout):
        spec = {"runtime": {"device": "cpu", "interface": "lo"}}
        self.pgs = rankmesh.init(spec, store=store, rank=self.rank, world_size=3)
        self.pgs.set_timeout(timeout)
        assert self.pgs.world.torch() is dist.group.WORLD

    def close(self):
        self.pgs.close()

    def _init_group_test(self, ranks=(1, 2), **options):
        if self.rank not in ranks:
            return [], None, self.rank
        group = self.pgs.new_group(f"group{len(self.pgs.names())}", ranks, **options)
        return list(ranks), group.torch(), self.rank

    def _init_full_group_test(self, **options):
        return self._init_group_test((0, 1, 2), **options)


def be_rank(kind, name, rank, folder):
    with open(folder / "output", "a") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    os.environ["TEMP_DIR"] = str(folder)
    test = kind(name)
    test.rank, test.file_name = rank, str(folder / "another_store")
    timeout = timedelta(seconds=suite.CUSTOM_PG_TIMEOUT.get(name, suite.default_pg_timeout))
    test.open(dist.FileStore(str(folder / "store")), timeout)
    common_utils.set_rng_seed()
    try:
        getattr(test, name)()
    except unittest.SkipTest:
        sys.exit(min(SKIPPED))
    test._barrier(wait_for=3, timeout=60)
    test.close()


def run(kind, name):
    """Gives "passed", "skipped", or what the ranks printed."""
    with tempfile.TemporaryDirectory() as path:
        folder = Path(path)
        for part in ("barrier", "test_dir"):
            (folder / part).mkdir()
        ranks = [FORK.Process(target=be_rank, args=(kind, name, r, folder)) for r in range(3)]
        deadline = time.monotonic() + 180
        for rank in ranks:
            rank.start()
        while time.monotonic() < deadline:
            codes = {rank.exitcode for rank in ranks}
            if None not in codes or codes - {0, None}:
                break
            time.sleep(0.02)
        for rank in ranks:
            rank.kill()
            rank.join()
        if codes == {0}:
            return "passed"
        return "skipped" if codes & SKIPPED else f"{codes}: {(folder / 'output').read_text()}"


def outcome_of(name):
    if getattr(getattr(OnStock, name), "__unittest_skip__", False):
        return "skipped"
    ours = run(OnOurs, name)
    if ours in ("passed", "skipped") or run(OnStock, name) == "passed":
        return ours
    return "fails on stock"


if __name__ == "__main__":
    names = sys.argv[1:] or unittest.defaultTestLoader.getTestCaseNames(OnStock)
    # The tests mostly wait.
    with ProcessPoolExecutor(3, mp_context=FORK) as pool:
        print(json.dumps(dict(zip(names, pool.map(outcome_of, names), strict=True))))
