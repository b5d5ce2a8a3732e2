"""Moving real models, and between Ray's actors. test_megatron.py has Megatron's."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hosts import Host, require_root

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples"
MODEL = "HuggingFaceTB/SmolLM2-135M"


def with_addon(environment, name):
    return os.environ | {"PYTHONPATH": f"{os.environ['PYTHONPATH']}:{environment(name)}"}


@pytest.mark.lengthy
def test_a_pretrained_model_goes_from_fsdp_to_tensor_parallelism(environment):
    variables = with_addon(environment, "transformers") | {"GLOO_SOCKET_IFNAME": "lo"}
    variables.setdefault("HF_HOME", f"{os.environ['RANKMESH_CACHE']}/models")
    fetch = f"""
from transformers import AutoModelForCausalLM, AutoTokenizer
AutoTokenizer.from_pretrained({MODEL!r}), AutoModelForCausalLM.from_pretrained({MODEL!r})
"""
    options = {"capture_output": True, "text": True, "timeout": 600, "cwd": EXAMPLES}
    fetched = subprocess.run([sys.executable, "-c", fetch], env=variables, **options)
    if "OSError" in fetched.stderr and fetched.returncode != 0:
        pytest.skip(f"the Hugging Face hub does not give {MODEL} here: {fetched.stderr[-300:]}")
    assert fetched.returncode == 0, fetched.stderr

    command = ["rankmesh", "run", "weight_sync.yaml", "--", sys.executable, "weight_sync.py"]
    result = subprocess.run(command, env=variables | {"HF_HUB_OFFLINE": "1"}, **options)
    assert result.returncode == 0, result.stderr
    pretrained, trained = map(float, re.findall(r"the logits match.* is (\S+)", result.stdout))
    assert trained < pretrained - 0.1 < 6  # Random weights have 10.8.


@pytest.mark.lengthy
def test_no_way_of_giving_and_then_changing_weights_goes_stale(spec):
    """tests/python runs a sample of this matrix."""
    path = spec("{world_size: 2, runtime: {device: cpu}}")
    program = HERE.parent / "python/jobs/reshard_matrix.py"
    command = ["rankmesh", "run", path, "--", sys.executable, program]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.stdout.count("] done\n") == 2, result.stderr


@pytest.mark.lengthy
def test_ranks_may_be_ray_actors_that_come_and_go(environment, tmp_path):
    require_root()
    variables = with_addon(environment, "ray") | {
        "RAY_USAGE_STATS_ENABLED": "0",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    # Ray listens on every interface, and its sockets' paths must be short.
    with Host("ray", tmp_path) as host, tempfile.TemporaryDirectory() as folder:
        assert "done" in host.run(sys.executable, HERE / "ray_actors.py", folder, env=variables)
