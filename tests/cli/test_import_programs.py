"""`rankmesh import` tells whose sizes a config has, and passes over no key that bears on them."""

import json
import os

import pytest

TP2 = "tensor_model_parallel_size: 2\n"

TORCHFORGE = """
policy:
  engine_args: {tensor_parallel_size: 2, enforce_eager: false}
trainer:
  parallelism: {tensor_parallel_degree: 4, data_parallel_shard_degree: 2}
replay_buffer: {dp_size: 2}
ref_model:
  parallelism: {tensor_parallel_degree: 8}
"""

FLAGSCALE = """
system:
  tensor_model_parallel_size: 2
  pipeline_model_parallel_size: 2
  hetero:
    enable_hetero: false
    hetero_process_meshes: [2, 1, 1, 1, 1, 4, 1, 1, 1, 1]
model:
  moe: {expert_model_parallel_size: 4}
  untie_embeddings_and_output_weights: true
"""

PRIMUS = """
modules:
  pre_trainer:
    framework: megatron
    config: pre_trainer.yaml
    model: ${MY_MODEL:experts}.yaml
    overrides:
      tensor_model_parallel_size: ${MY_TP:1}
      pipeline_model_parallel_size: ${MY_PP:2}
"""

ROLLOUT = "rollout: {name: vllm, tensor_model_parallel_size: 2, data_parallel_size: 2}"


def outcome(result):
    """The mesh on one line, or the error."""
    if result.returncode != 0:
        assert (result.returncode, result.stdout) == (2, "")
        return result.stderr
    return "|".join(line.strip() for line in result.stdout.splitlines()[2:])


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (
            "--tensor-parallel-size 1 --data-parallel-size 8 --enable-expert-parallel",
            "preset: vllm|tp: 1|dp: 8|enable_expert_parallel: true",
        ),
        (
            "vllm serve Qwen/Qwen3 -tp 4 -pp=2 -dcp 2 -ep",
            "preset: vllm|tp: 4|dcp: 2|pp: 2|enable_expert_parallel: true",
        ),
        ("python -m vllm.entrypoints.api_server --data-parallel-size 2", "preset: vllm|dp: 2"),
        ("python -m sglang.launch_server --tp 4 --dp 2", "preset: sglang|tp: 4|dp: 2"),
        (
            "--tp-size 8 --dp-size 4 --enable-dp-attention --moe-a2a-backend deepep",
            "preset: sglang|tp: 8|attn_dp: 4|moe_ep: 8",
        ),
        (
            "--ulysses_degree 2 --tensor_parallel_degree 2 --use_cfg_parallel",
            "preset: xdit|tp: 2|ulysses: 2|use_cfg_parallel: true",
        ),
    ],
)
def test_flags_give_their_programs_preset(rankmesh, flags, expected):
    assert outcome(rankmesh("import", "--", *flags.split())) == expected


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ("--data-parallel-size 8", "cannot tell which program"),
        ("--tensor-parallel-size 1 --context-parallel-size 2", "cannot tell which program"),
        ("vllm serve -tp 2 --tensor-parallel-size 4", "disagrees"),
        ("vllm serve -tp 2 --expert-parallel-size 8", "is not tp x dp"),
        ("sglang serve --tp 8 --moe-a2a-backend novel", "may change the size of ep"),
        ("--tensor-model-parallel-size 2 --enable-expert-parallel", "affects the groups"),
        (
            "--tensor-model-parallel-size 2 --encoder-tp 4",
            "--encoder-tp is not among the Megatron sizes",
        ),
        (
            "--tensor-model-parallel-size 2 --pipeline-model-parallel 4",
            "is not among the Megatron sizes",
        ),
        ("--tensor-model-parallel-size 2 --config gone.yaml", "cannot read"),
    ],
)
def test_flags_that_could_be_misread_are_refused(rankmesh, flags, phrase):
    assert phrase in outcome(rankmesh("import", "--", *flags.split()))


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        (
            "base_model: a\ncontext_parallel_size: 2\ndp_shard_size: 4\ndp_replicate_size: 2\n"
            "vllm: {tensor_parallel_size: 4}",
            "",
            "preset: torchtitan|cp: 2|dp_shard: 4|dp_replicate: 2",
        ),
        (
            "parallelism_config: {parallelism_config_tp_size: 2, parallelism_config_sp_size: 1}",
            "",
            "preset: torchtitan|tp: 2",
        ),
        ('{"tensor_parallel": {"autotp_size": 4}}', "", "preset: deepspeed|model: 4"),
        (
            "{pipe-parallel-size: 0, model-parallel-size: 2}",
            "",
            "preset: deepspeed|model: 2|pipe: 1",
        ),
        ("- {engine: vllm, engine_args: {tensor_parallel_size: 2}}", "", "preset: vllm|tp: 2"),
        ("tensor_parallel_size: 2", "--set mesh.preset=sglang", "preset: sglang|tp: 2"),
        (ROLLOUT, "--model rollout", "preset: vllm|tp: 2|dp: 2"),
        (
            "vllm_cfg: {tensor_parallel_size: 2, expert_parallel_size: 8}",
            "--model vllm_cfg",
            "preset: vllm|tp: 2|dp: 4|enable_expert_parallel: true",
        ),
        (TORCHFORGE, "", "preset: torchtitan|tp: 4|dp_shard: 2"),
        (TORCHFORGE, "--model ref_model", "preset: torchtitan|tp: 8"),
        (TORCHFORGE, "--model policy", "preset: vllm|tp: 2"),
        (FLAGSCALE, "", "tp: 2|pp: 2|ep: 4|embedding_stages: [0]"),
        (FLAGSCALE, "--model system", "tp: 2|pp: 2|ep: 4|embedding_stages: [0]"),
        (TP2 + "encoder: {tensor_model_parallel_size: 2}", "", "tp: 2"),
        (TP2 + "checkpoint_callback_params: {model_parallel_size: 2}", "", "tp: 2"),
        (TP2 + "gtp_remat_size: 2", "", "tp: 2|gtp: 2"),
    ],
)
def test_a_file_gives_its_programs_layout(rankmesh, spec, text, options, expected):
    assert outcome(rankmesh("import", spec(text), *options.split())) == expected


@pytest.mark.parametrize(
    ("text", "options", "phrase"),
    [
        (FLAGSCALE.replace("false", "true"), "", "gives pipeline stages different sizes"),
        (
            FLAGSCALE.replace("enable_hetero: false", ""),
            "--model system",
            "gives pipeline stages different sizes",
        ),
        (TP2 + "stages: [{tensor_model_parallel_size: 4}]", "", "parts of one model differ"),
        (TP2 + "vision: {tensor_model_parallel_size: 1}", "", "parts of one model differ"),
        (TP2 + "moe: {expert_model_parallel_size: 8}", "", "expert_model_parallel_size is no"),
        (TP2 + "ep_size: 8", "", "ep_size is not among the Megatron sizes"),
        (TP2 + "other: {use_tp_pp_dp_mapping: true}", "", "affects the groups"),
        (TP2 + "rank_order: tp-pp-dp", "", "affects the groups"),
        (TP2 + "extra_args: --context-parallel-size 2", "", "affects the groups"),
        (TP2 + "a" * 300 + ": {context_parallel_size: 2}", "", "longer than the limit"),
        (TP2 + "extends: gone.yaml", "", "which is not there"),
        ("base_model: a\nexpert_parallel_size: 8", "", "not among the axolotl sizes"),
        (
            "tensor_parallel: {autotp_size: 2}\nsequence_parallel_size: 2",
            "",
            "among the DeepSpeed sizes",
        ),
        ("distributed: {tp_size: 2, cp_size: 1}", "", "cannot tell which program"),
        ("fsdp: {context_parallel_size: 2}", "", "cannot tell which program"),
        ("engine: sglang\nvllm: {tensor_parallel_size: 2}", "--model vllm", "both SGLang and"),
        (ROLLOUT.replace("vllm", "'???'"), "--model rollout", "cannot tell which program"),
        ("defaults: [{serve: a}]\nspace: {tensor_model_parallel_size: [4]}", "", "choose with"),
        (PRIMUS, "", "Primus preset that was not found"),
    ],
    ids=range(19),
)
def test_a_file_that_could_be_misread_is_refused(rankmesh, spec, text, options, phrase):
    assert phrase in outcome(rankmesh("import", spec(text), *options.split()))


def test_primus_reads_variables_with_defaults_over_its_presets(rankmesh, tmp_path):
    for name, text in {
        "primus/configs/modules/megatron/pre_trainer.yaml": "train_iters: 1",
        "primus/configs/models/megatron/base.yaml": TP2 + "expert_model_parallel_size: 1",
        "primus/configs/models/megatron/experts.yaml": "extends: [base.yaml]\n"
        "expert_model_parallel_size: 8\nuntie_embeddings_and_output_weights: true",
        "examples/job.yaml": PRIMUS,
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    result = rankmesh("import", tmp_path / "examples/job.yaml", env=os.environ | {"MY_TP": "4"})
    assert outcome(result) == "tp: 4|pp: 2|ep: 8|embedding_stages: [0]"


def test_a_default_of_minus_one_is_read_as_its_program_does(rankmesh, spec):
    degrees = "parallelism:\n      data_parallel_shard_degree: ${MY_DP:-1}"
    assert outcome(rankmesh("import", spec(degrees))).endswith("dp_shard: 1")
    in_primus = spec("modules:\n  pre_trainer:\n    " + degrees)
    assert outcome(rankmesh("import", in_primus)).endswith("dp_shard: auto")


def test_flags_replace_the_keys_of_the_file_that_they_name(rankmesh, spec):
    file = spec("tensor-parallel-size: 2\npipeline-parallel-size: 2")
    result = rankmesh("import", "--", "vllm", "serve", "--config", file, "--tensor-parallel-size=4")
    assert outcome(result) == "preset: vllm|tp: 4|pp: 2"


def test_vllms_experts_span_the_data_parallel_ranks(rankmesh, spec):
    flags = ["--data-parallel-size", "8", "--enable-expert-parallel"]
    plan = rankmesh("plan", spec(rankmesh("import", "--", *flags).stdout), "--json")
    assert json.loads(plan.stdout)["groups"]["ep"] == [list(range(8))]
