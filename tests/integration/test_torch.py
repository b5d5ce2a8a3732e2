"""torch's own tests and tools, unchanged."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

HERE = Path(__file__).parent


def test_torchs_distributed_suite_passes_wherever_stock_gloo_does(environment):
    path = f"{os.environ['PYTHONPATH']}:{environment('torch_suite')}"
    output = subprocess.check_output(
        [sys.executable, HERE / "torch_suite.py"],
        env=os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1"},
        timeout=1200,
    )
    outcomes = json.loads(output.splitlines()[-1])
    expected = ("passed", "skipped", "fails on stock")
    assert {name: text for name, text in outcomes.items() if text not in expected} == {}
    assert Counter(outcomes.values())["passed"] >= 104


def test_torchs_tools_give_the_results_that_they_do_on_stock_groups(rankmesh, spec, tmp_path):
    path = spec("{world_size: 4, mesh: {tp: 2}, runtime: {device: cpu, timeout: 90s}}")
    for side in ("ours", "stock"):
        command = [sys.executable, HERE / "torch_clients.py", side, tmp_path]
        result = rankmesh(
            "run", path, "--", *command, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
        )
        assert result.returncode == 0, result.stderr
    for rank in range(4):
        ours, stock = (tmp_path / f"{side}{rank}.json" for side in ("ours", "stock"))
        assert json.loads(ours.read_text()) == json.loads(stock.read_text())
