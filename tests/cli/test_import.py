import json
import os

import pytest

MEGATRON = """
ENV_VARS:
  CUDA_DEVICE_MAX_CONNECTIONS: 1
  PP: 2
MODEL_ARGS:
  --num-layers: 12
  --tensor-model-parallel-size: ${TP}
  --pipeline-model-parallel-size: ${PP}
  --num-layers-per-virtual-pipeline-stage: 2
  --context-parallel-size: ${CP:-4}
  --hierarchical-context-parallel-sizes: 2 2
  --rl-inference-tensor-model-parallel-size: 8
  --save: ${CHECKPOINT_SAVE_PATH}
  --save: twice
  --distributed-timeout-minutes: 30
TEST_TYPE: regular
"""

NEMO = """
sizes: {ep: 4}
defaults: [_self_, {optim: '???'}]
? [a, b]
: c
model:
  tensor_model_parallel_size: ${oc.env:TP,1}
  pipeline_model_parallel_size: '2'
  virtual_pipeline_model_parallel_size: null
  expert_model_parallel_size: ${sizes.ep}
  expert_tensor_parallel_size: ${.etp}
  etp: 1
  encoder_pipeline_model_parallel_size: 0
  path: ???
  data: {teacher: {tensor_model_parallel_size: 16}}
"""

DOTTED = """
trainer.strategy.tensor_model_parallel_size: 2
trainer.strategy.context_parallel_size: 4
trainer.strategy.hierarchical_context_parallel_sizes: "[2 2]"
dist: {use_tp_pp_dp_mapping: True}
ddp: {num_distributed_optimizer_instances: 2}
"""


@pytest.fixture
def imported(rankmesh, spec):
    clean = {name: value for name, value in os.environ.items() if name not in ("TP", "CP")}
    return lambda text, *options, **variables: rankmesh(
        "import", spec(text), *options, env=clean | variables
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (MEGATRON, "tp: 2|cp: 4|hcp: [2, 2]|pp: 2|vpp: 3|runtime:|timeout: 30m"),
        (
            "\ufeff" + MEGATRON.replace("\n", "\r\n"),
            "tp: 2|cp: 4|hcp: [2, 2]|pp: 2|vpp: 3|runtime:|timeout: 30m",
        ),
        (
            "model: {tensor_model_parallel_size: 2, tensor_parallel_num_weight_shards: 8,\n"
            "  expert_tensor_parallel_num_weight_shards: 2, hybrid_context_parallel: true,\n"
            "  sequence_parallel: true, tensor_parallel_num_sequence_shards: 2}",
            "tp: 2|gtp: 4|dynamic_cp: true",
        ),
        (NEMO, "tp: 2|pp: 2|ep: 4|etp: 1"),
        (DOTTED, "tp: 2|cp: 4|hcp: [2, 2]|optimizer_instances: 2|order: tp-cp-ep-pp-dp"),
    ],
    ids=["megatron", "windows", "weight shards", "nemo", "dotted"],
)
def test_the_layout_is_taken_and_the_rest_ignored(imported, rankmesh, spec, text, expected):
    result = imported(text, TP="2")
    lines = [line.strip() for line in result.stdout.splitlines()]
    assert lines == ["version: 1", "mesh:", *expected.split("|")], result.stderr
    assert rankmesh("plan", spec(result.stdout)).returncode == 0


@pytest.mark.parametrize(
    ("text", "phrases"),
    [
        (MEGATRON, [":7:33: --tensor-model-parallel-size", "${TP}", "export TP"]),
        (
            "model: {context_parallel_size: '???'}",
            ["context_parallel_size", "must be a whole number"],
        ),
        (
            "model: {tensor_model_parallel_size: null}",
            ["tensor_model_parallel_size", "must be a whole number"],
        ),
        ("model: {tensor_model_parallel_size: [2, 4]}", ["must be a whole number"]),
        (
            "a: ${b}\nb: ${a}\nmodel:\n  context_parallel_size: ${a}",
            ["context_parallel_size", "circle"],
        ),
        ("model:\n  context_parallel_size: ${multiply:2,2}", ["context_parallel_size", "multiply"]),
        (
            "model: {context_parallel_size: 1}\ntrainer.strategy.context_parallel_size: 2",
            ["'2' here, but '1' on line 1"],
        ),
        (
            "MODEL_ARGS: {--encoder-pipeline-model-parallel-size: 1}",
            ["--encoder-pipeline-model-parallel-size", "cannot express"],
        ),
        ("MODEL_ARGS:\n  --use-tp-pp-dp-mapping:", ["--use-tp-pp-dp-mapping", "true or false"]),
        (
            "model: {tensor_model_parallel_size: 2, tensor_parallel_num_weight_shards: 3}",
            ["tensor_parallel_num_weight_shards is 3", "no multiple of tp 2"],
        ),
        (
            "model: {tensor_parallel_num_weight_shards: 4, tensor_parallel_num_sequence_shards: 2}",
            ["tensor_parallel_num_sequence_shards", "cannot express"],
        ),
        ("learning_rate: 0.1", ["found no parallel size"]),
    ],
)
def test_what_cannot_be_resolved_is_never_a_default(imported, text, phrases):
    result = imported(text)
    assert (result.returncode, result.stdout) == (2, "")
    for phrase in phrases:
        assert phrase in result.stderr


def test_a_size_may_be_a_float_as_in_a_spec(imported):
    assert "tp: 2\n" in imported("model: {tensor_model_parallel_size: 2.0}").stdout


def test_set_and_world_size_reach_the_printed_spec(imported, rankmesh, spec):
    text = imported(
        NEMO,
        "--set",
        "mesh.tp=4",
        "--set",
        "groups.hsdp={split: dp, sizes: [2, auto]}",
        "--world-size",
        "32",
    ).stdout
    groups = json.loads(rankmesh("plan", spec(text), "--json", "--rank", "0").stdout)["groups"]
    assert (groups["tp"], groups["hsdp.1"]) == ([[0, 1, 2, 3]], [[0, 8]])


@pytest.mark.parametrize(
    "mesh",
    [
        "{tp: 2, cp: 4, hcp: [2, 2], pp: 2, vpp: 2, ep: 2, etp: 1, optimizer_instances: 2}",
        "{tp: 4, pp: 4, order: tp-cp-pp-dp}",
        "{tp: 4, order: pp-tp-dp}",
        "{tp: 2, gtp: 4, ep: 2, etp: 1, egtp: 2, pp: 2}",
        "{tp: 2, cp: 2, dynamic_cp: true, min_dynamic_cp: 4, expert_optimizer_instances: 2}",
    ],
)
def test_megatron_args_import_as_the_same_groups(imported, rankmesh, spec, mesh):
    def plan(text, option):
        return rankmesh("plan", spec(text), "--world-size", "32", option).stdout

    flags = [
        flag.partition(" ")
        for flag in plan(f"mesh: {mesh}", "--megatron-args").strip()[2:].split(" --")
    ]
    config = json.dumps({"MODEL_ARGS": {f"--{name}": value or True for name, _, value in flags}})
    assert json.loads(plan(imported(config).stdout, "--json")) == json.loads(
        plan(f"mesh: {mesh}", "--json")
    )


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("mesh: {tp: 2, dp: 2, order: dp-tp}", "this order"),
        ("mesh: {tp: 2, gtp: 2, order: gtp-tp-dp}", "this order"),
        ("mesh: {pp: 4, embedding_stages: [0, 1]}", "embedding_stages"),
        ("meshes: {a: {size: 2}}", "one mesh"),
    ],
)
def test_a_layout_that_no_flag_gives_is_refused(rankmesh, spec, text, phrase):
    result = rankmesh("plan", spec(text), "--megatron-args")
    assert (result.returncode, result.stdout) == (2, "")
    assert phrase in result.stderr
