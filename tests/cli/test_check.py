import json
import os
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
DEMO = ROOT / "configs/demo.yaml"


def verified_rows(result):
    assert result.returncode == 0, result.stderr
    assert "\nverified: " in result.stdout
    rows = [line.split() for line in result.stdout.splitlines()]
    return {row[0]: row[1:3] for row in rows if row[-2:] == ["ok", "ok"]}


def assert_demo_passed(result):
    rows = verified_rows(result)
    assert len(rows) == 24
    assert (rows["world"], rows["cp"], rows["hcp.1"]) == (["16", "1"], ["4", "4"], ["2", "8"])


def test_the_demo(rankmesh):
    assert_demo_passed(rankmesh("check", DEMO))


def test_without_timing_no_time_is_reported(rankmesh, spec):
    result = rankmesh("check", spec("mesh: {tp: 2}"), "--no-timing")
    assert verified_rows(result)["tp"] == ["2", "1"]
    assert result.stdout.endswith(" groups and their shadows\n")
    assert "GB/s" not in result.stdout


def test_the_demo_under_torchrun(port):
    torchrun = ["torchrun", "--no-python", "--nproc-per-node=16", f"--master-port={port}"]
    command = [*torchrun, "--master-addr=127.0.0.1", "rankmesh", "check", DEMO]
    assert_demo_passed(subprocess.run(command, capture_output=True, text=True, timeout=200))


def test_own_groups_and_simulated_nodes_in_checked_mode(rankmesh, spec):
    text = (ROOT / "configs/custom_groups.yaml").read_text()
    text += "cluster: {ranks_per_node: 6}\nruntime: {checks: [mismatch, nan], interface: eth99}\n"
    rows = verified_rows(rankmesh("check", spec(text), "--simulate-nodes"))
    assert (rows["ends"], rows["hsdp.1"], rows["node"]) == (["2", "1"], ["2", "4"], ["2-6", "2"])


def test_a_failure_on_the_ranks_fails_the_check(rankmesh, spec):
    path = spec("{world_size: 2, runtime: {device: cuda}}")
    result = rankmesh("check", path, env={**os.environ, "CUDA_VISIBLE_DEVICES": ""})
    assert (result.returncode, result.stdout) == (1, "")
    assert "the device is cuda, but" in result.stderr


def test_json_has_speeds_and_set_reaches_the_ranks(rankmesh):
    result = rankmesh(
        "check", ROOT / "examples/rollout.yaml", "--json", "--set", "meshes.rollout.tp=1"
    )
    report = json.loads(result.stdout)
    assert report["passed"]
    assert report["groups"]["rollout.tp"] == {"size": 1, "count": 3, "backends": [], "passed": True}
    assert (report["backend"], report["groups"]["world"]["backends"]) == ("shm", ["shm"])
    tp = report["groups"]["trainer.tp"]
    assert tp["slowest"]["ranks"] in ([0, 1], [2, 3])
    assert 0 < tp["slowest"]["bandwidth_gbps"] <= tp["bandwidth_gbps"]
    assert tp["latency_us"] > 0
    assert "checking trainer.tp (" in result.stderr


def test_json_says_why_a_check_could_not_finish(rankmesh, spec):
    result = rankmesh("check", spec("{world_size: 2, runtime: {backend: absent}}"), "--json")
    assert result.returncode == 1
    assert "'absent'" in json.loads(result.stdout)["error"]


def test_dev_says_what_to_install_where_there_is_no_conda(tmp_path):
    tools = "bash cat cut dirname find flock head mkdir readlink sha256sum touch"
    for tool in tools.split():
        (tmp_path / tool).symlink_to(shutil.which(tool))
    environment = {"PATH": str(tmp_path), "HOME": str(tmp_path)}
    for command in ["demo", "test"]:
        result = subprocess.run(
            [ROOT / "dev", command], env=environment, capture_output=True, text=True, timeout=60
        )
        assert result.returncode == 1
        assert result.stderr.count("micromamba, mamba or conda") == 1


def test_a_preset_on_simulated_domains(rankmesh, spec):
    path = spec(
        "{mesh: {preset: sglang, tp_size: 4, pp_size: 2, attn_cp_size: 2},"
        " groups: {tp: {within: domain}}, cluster: {ranks_per_node: 2, ranks_per_domain: 4}}"
    )
    rows = verified_rows(rankmesh("check", path, "--simulate-nodes", "--no-timing"))
    assert [rows[name] for name in ("moe_dp", "node", "domain")] == [
        ["2", "4"],
        ["2", "4"],
        ["4", "2"],
    ]
