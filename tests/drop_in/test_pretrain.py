"""bench/pretrain.py, which calls Megatron's `pretrain`, on 4 ranks."""

import os
import subprocess
import sys

import pytest
import torch
from gpu_ranks import SIMULATED
from pretrain_job import FLAGS, ON_CPU, SCRIPT, VARIABLES, reports_in, run

TP2_PP2 = "--tensor-model-parallel-size 2 --pipeline-model-parallel-size 2"
LAYOUTS = {
    "tp and pp": TP2_PP2,
    "virtual stages": "--pipeline-model-parallel-size 2 --num-virtual-stages-per-pipeline-rank 2",
    "distributed optimizer": "--use-distributed-optimizer --overlap-grad-reduce "
    "--overlap-param-gather",
    "experts": "--num-experts 4 --expert-model-parallel-size 2 --disable-bias-linear "
    "--moe-token-dispatcher-type alltoall",
}


def losses(outcomes):
    return [outcome.losses for outcome in outcomes]


def bit_for_bit(expected):
    """A real GPU's own kernels differ from run to run."""
    return expected if ON_CPU or SIMULATED else [pytest.approx(own, rel=1e-4) for own in expected]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_losses_are_stock_megatrons(layout):
    stock, ours = (run(each, 4, *LAYOUTS[layout].split()) for each in ("megatron", "rankmesh"))
    assert stock[-1].losses[-1] < stock[-1].losses[0] - 0.2
    assert losses(ours) == bit_for_bit(losses(stock))
    for own, theirs in zip(ours, stock, strict=True):
        assert own.threads < theirs.threads / 2
        assert 0 < own.communicators <= theirs.communicators


def test_suspending_after_every_step_changes_no_loss():
    expected = bit_for_bit(losses(run("rankmesh", 4, *TP2_PP2.split())))
    # Without cuMem, the communicators are destroyed.
    for cumem in "0" if ON_CPU else "01":
        paused = run("suspending", 4, *TP2_PP2.split(), variables={"NCCL_CUMEM_ENABLE": cumem})
        assert losses(paused) == expected


def test_a_spec_stands_in_for_the_flags(spec):
    variables = {"RANKMESH_SPEC": spec("mesh: {tp: 2, pp: 2, vpp: 2}")}
    stock = run("megatron", 4, *TP2_PP2.split(), "--num-virtual-stages-per-pipeline-rank", 2)
    assert losses(run("rankmesh", 4, variables=variables)) == bit_for_bit(losses(stock))


@pytest.mark.lengthy
@pytest.mark.skipif(ON_CPU, reason="it needs a GPU to share")
def test_torchrun_runs_eight_ranks_on_one_gpu_if_the_user_says_so(port):
    launch = f"--nproc-per-node 8 --master-addr 127.0.0.1 --master-port {port} -m rankmesh"
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "torch.distributed.run",
            *launch.split(),
            SCRIPT,
            *FLAGS,
            *TP2_PP2.split(),
        ],
        env=os.environ | VARIABLES | {"CUDA_VISIBLE_DEVICES": "0", "RANKMESH_SHARE_GPUS": "1"},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stderr
    stock = losses(run("megatron", 8, *TP2_PP2.split()))
    assert [report["losses"] for report in reports_in(done.stdout)] == [
        pytest.approx(own, rel=1e-4) for own in stock
    ]


@pytest.mark.lengthy
@pytest.mark.skipif(
    torch.__version__ >= "2.16",
    reason="stock Megatron-Core 0.21 cannot save on torch 2.16, which refuses to unpickle the "
    "tensors in its broadcast_object_list",
)
def test_checkpoints_pass_between_layouts_and_between_stock_and_ours(tmp_path):
    common = ["--hidden-dropout", 0, "--attention-dropout", 0, "--no-save-rng", "--no-load-rng"]
    for saver in ("megatron", "rankmesh"):
        saving = ["--save", tmp_path / saver, "--save-interval", 2]
        unbroken = run(saver, 4, *common, *TP2_PP2.split(), *saving)
    resumed = [
        losses(run(loader, 2, *common, "--load", tmp_path / saver, "--ckpt-step", 2))
        for saver, loader in [
            ("rankmesh", "rankmesh"),
            ("rankmesh", "megatron"),
            ("megatron", "rankmesh"),
        ]
    ]
    assert resumed[1:] == [bit_for_bit(resumed[0])] * 2
    # There, one rank saw the 4 samples of a step. Here, two ranks take turns.
    in_order = [loss for pair in zip(*resumed[0], strict=True) for loss in pair]
    assert in_order == pytest.approx(unbroken[-1].losses[8:], abs=1e-4)


def test_a_rank_that_stalls_in_the_data_loader_is_named():
    flags = [*TP2_PP2.split(), "--stalling-rank", 3, "--distributed-timeout-seconds-after-init", 4]
    with pytest.raises(RuntimeError) as failure:
        run("rankmesh", 4, *flags)
    assert failure.match(r"rank 3 \(tp 1, pp 1\)(, which| never entered .*: it) is alive but late")
    assert failure.match(r"rank 3 is at pretrain\.py:\d+ in __getitem__")
