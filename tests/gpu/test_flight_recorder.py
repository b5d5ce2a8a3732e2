"""torch's flight recorder, whose entries for our groups are made when it is dumped."""

import json
import pickle
import subprocess
import sys
import time

import pytest
import torch
import torch.distributed as dist
from support import full, needs_torch, on_mesh
from torch._C import _distributed_c10d as c10d

import rankmesh


def test_it_has_global_ranks():
    def body(pgs):
        group = pgs.dp.torch()
        dist.all_reduce(full(1, 5), group=group)
        torch.cuda.synchronize()
        trace = pickle.loads(c10d._dump_nccl_trace())
        [entry] = trace["entries"]
        assert entry["process_group"] == (group.group_name, "dp")
        assert (entry["profiling_name"], entry["input_sizes"]) == ("nccl:all_reduce", [[5]])
        assert (entry["state"], entry["retired"]) == ("completed", True)
        [as_json] = json.loads(c10d._dump_nccl_trace_json())["entries"]
        assert as_json["input_dtypes"] == ["Float"]
        assert not pickle.loads(c10d._dump_nccl_trace(onlyActive=True))["entries"]
        c10d._reset_fr_recording_nccl()
        assert not pickle.loads(c10d._dump_nccl_trace())["entries"]
        return trace["pg_config"][group.group_name]["ranks"]

    assert on_mesh(4, body, tp=2) == ["[0, 2]", "[1, 3]"] * 2


@needs_torch("2.16", "a recorder for each backend")
def test_it_is_that_of_the_nccl_backend_and_has_a_split_groups_calls_once():
    def body(pgs):
        dist.all_reduce(full(1, 5), group=dist.split_group(pgs.world.torch(), [[0, 1]]))
        dumps = (c10d._dump_fr_trace(backend=name) for name in ("nccl2", "gloo"))
        return [len(pickle.loads(dump).get("entries", [])) for dump in dumps]

    assert on_mesh(2, body) == [[1, 0]] * 2


def test_every_rank_dumps_it_when_one_times_out_and_torchs_analyser_reads_that(tmp_path):
    def body(pgs):
        pgs.tp.all_gather(full(1, 2))
        pgs.tp.broadcast(full(1, 2), 0)
        pgs.dp.barrier()
        if pgs.rank() == 3:
            with pytest.raises(rankmesh.TimeoutError, match=r"rank 1 \(tp 1"):
                pgs.dp.all_reduce_async(full(1, 1), timeout=1).synchronize()
        while not pgs.has_failed():
            time.sleep(0.05)

    on_mesh(4, body, tp=2)
    traces = [pickle.loads((tmp_path / f"trace_{rank}").read_bytes()) for rank in range(4)]
    assert [len(trace["entries"]) for trace in traces] == [3, 3, 3, 4]
    assert traces[3]["pg_config"]["rankmesh:dp"]["ranks"] == "[1, 3]"
    analyser = [sys.executable, "-m", "torch.distributed.flight_recorder.fr_trace", tmp_path]
    found = subprocess.run([*analyser, "-p", "trace_"], capture_output=True, text=True, check=True)
    report = found.stdout + found.stderr
    assert "missing ranks: {1}" in report
    assert "mismatch" not in report.lower().replace("mismatches", "")
