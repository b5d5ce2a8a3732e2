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

NEMO_RL = """
policy:
  dtensor_cfg: {enabled: false, tensor_parallel_size: 8, context_parallel_size: 8}
  megatron_cfg:
    enabled: true
    tensor_model_parallel_size: 4
    distributed_data_parallel_config: {num_distributed_optimizer_instances: 2}
teacher:
  megatron_cfg: {tensor_model_parallel_size: 2}
"""

VERL = """
actor_rollout_ref:
  actor:
    strategy: megatron
    megatron: {tensor_model_parallel_size: 4, virtual_pipeline_model_parallel_size: null}
  ref:
    megatron:
      tensor_model_parallel_size:
        ${oc.select:actor_rollout_ref.actor.megatron.tensor_model_parallel_size,1}
      context_parallel_size: ${oc.select:actor_rollout_ref.actor.megatron.context_parallel_size,2}
  rollout: {tensor_model_parallel_size: 2, expert_parallel_size: 2}
"""

PP2 = "pipeline_model_parallel_size: 2\n"
PP4 = "pipeline_model_parallel_size: 4\n"
UNTIED = "untie_embeddings_and_output_weights: true\n"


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


def mesh_of(result):
    assert result.returncode == 0, result.stderr
    return "|".join(line.strip() for line in result.stdout.splitlines()[2:])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (PP2 + "hybrid_layer_pattern: M*|M*|M*|M*/M|M", "pp: 2|vpp: 2"),
        (PP2 + "hybrid_override_pattern: M*M*", "pp: 2"),
        (PP4 + "pipeline_model_parallel_layout: Et*3|(tt|)*6,mL", "pp: 4|vpp: 2"),
        (PP4 + r"pipeline_model_parallel_layout: Et*3\|\(tt\|\)*2L", "pp: 4|vpp: 1"),
        (
            PP4 + "pipeline_model_parallel_layout: E|(t|)*5m|L",
            "pp: 4|vpp: 2|embedding_stages: [0, 2, 3]",
        ),
        (
            PP2
            + UNTIED
            + "pipeline_model_parallel_layout: [[embedding], [], [decoder, mtp], [loss]]",
            "pp: 2|vpp: 2|embedding_stages: [0]",
        ),
        (PP4 + UNTIED, "pp: 4|embedding_stages: [0]"),
        (PP4 + "share_embeddings_and_output_weights: False", "pp: 4|embedding_stages: [0]"),
        (PP4 + UNTIED + "mtp_num_layers: 1", "pp: 4"),
        (UNTIED + "tensor_model_parallel_size: 2", "tp: 2"),
        (
            "MODEL_ARGS: {--pipeline-model-parallel-size: 2, --context-parallel-size: false,\n"
            "  --num-layers-per-virtual-pipeline-stage: false, --use-tp-pp-dp-mapping: false}",
            "pp: 2",
        ),
        ("MODEL_ARGS: {trainer.strategy.tensor_model_parallel_size: 2}", "tp: 2"),
        ("model_parallel: {tensor_model_parallel_size: 2}\ndata_parallel_size: 4", "tp: 2|dp: 4"),
        ("model: Qwen/Qwen3\ndataset: [a]\ntensor_model_parallel_size: 2", "tp: 2|etp: 1"),
        ("rlhf_type: grpo\ntrain: {tensor_model_parallel_size: 2}", "tp: 2|etp: 1"),
        (NEMO_RL, "tp: 4|optimizer_instances: 2"),
        (VERL, "tp: 4"),
    ],
)
def test_what_bears_on_the_layout_is_understood(imported, text, expected):
    assert mesh_of(imported(text)) == expected


def test_it_says_where_each_size_came_from_and_which_models_it_passed_over(imported):
    notes = imported(VERL).stderr.splitlines()
    assert notes[0].startswith("rankmesh: tp: 4, from tensor_model_parallel_size in ")
    assert notes[0].endswith("my mesh.yaml:5:44")
    assert notes[1].endswith(": actor_rollout_ref.ref.megatron, actor_rollout_ref.rollout")


def test_another_model_can_be_chosen(imported):
    assert mesh_of(imported(NEMO_RL, "--model", "teacher")) == "tp: 2"
    assert mesh_of(imported(VERL, "--model", "actor_rollout_ref.ref")) == "tp: 4|cp: 2"
    assert (
        "expert_parallel_size is not among the Megatron sizes"
        in imported(VERL, "--model", "actor_rollout_ref.rollout").stderr
    )
    assert "teacher.megatron_cfg" in imported(NEMO_RL, "--model", "critic").stderr


def test_a_file_inherits_from_its_defaults(imported, tmp_path):
    (tmp_path / "base.yaml").write_text(NEMO_RL)
    (tmp_path / "wide.yaml").write_text("policy: {megatron_cfg: {tensor_model_parallel_size: 8}}")
    own = "defaults: [base.yaml, wide.yaml]\npolicy: {megatron_cfg: {context_parallel_size: 2}}"
    result = imported(own)
    assert mesh_of(result) == "tp: 8|cp: 2|optimizer_instances: 2"
    assert "wide.yaml:1:" in result.stderr
    assert mesh_of(imported(own.replace("{context", "{_override_: true, context"))) == "cp: 2"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (
            "torchrun --nproc-per-node 8 pretrain_gpt.py --tensor-model-parallel-size 2 --lr -1e-4 "
            "--context-parallel-size=4 --hierarchical-context-parallel-sizes 2 2 --bf16 "
            "--tensor-model-parallel-size 4 --use-tp-pp-dp-mapping --set x --save ${UNSET}",
            "tp: 4|cp: 4|hcp: [2, 2]|order: tp-cp-ep-pp-dp",
        ),
        ("--model Qwen/Qwen3 --dataset a b --tensor_model_parallel_size 2", "tp: 2|etp: 1"),
        ("data.x=1 +actor_rollout_ref.actor.megatron.expert_model_parallel_size=8", "ep: 8"),
    ],
)
def test_flags_come_from_the_command_line(rankmesh, flags, expected):
    assert mesh_of(rankmesh("import", "--", *flags.split())) == expected


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        ([], "give one of the two"),
        (["a.yaml", "--", "--bf16"], "give one of the two"),
        (["--", "--tensor-model-parallel-size 2 --bf16"], "leave out the quotes"),
        (["--", "--tensor-model-parallel-size", "--bf16"], "must be a whole number"),
        (["--", "--tensor-model-parallel-size", "2", "--yaml-cfg", "a.yaml"], "import that file"),
    ],
)
def test_unclear_flags_are_refused(rankmesh, words, phrase):
    result = rankmesh("import", *words)
    assert (result.returncode, result.stdout) == (2, "")
    assert phrase in result.stderr


@pytest.mark.parametrize("name", ["train.sh", "train.sbatch"])
def test_a_script_is_not_run(rankmesh, tmp_path, name):
    (script := tmp_path / name).write_text("touch ran\npretrain --tensor-model-parallel-size 2\n")
    result = rankmesh("import", script, cwd=tmp_path)
    assert "rankmesh import -- --tensor-model-parallel-size" in result.stderr
    assert (result.returncode, (tmp_path / "ran").exists()) == (2, False)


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
            ["tensor_parallel_num_weight_shards is 3", "not a multiple of tp 2"],
        ),
        (
            "model: {tensor_parallel_num_weight_shards: 4, tensor_parallel_num_sequence_shards: 2}",
            ["tensor_parallel_num_sequence_shards", "cannot express"],
        ),
        ("learning_rate: 0.1", ["found no parallel size"]),
        (
            "tensor_model_parallel_size: 2\ncontext_model_parallel_size: 2",
            ["context_model", "spelling"],
        ),
        (PP2 + "hybrid_layer_pattern: M|M|M", ["3 stages", "not a multiple of pp 2"]),
        (PP2 + "pipeline_model_parallel_layout: E|x", ["layout is 'E|x'"]),
        (PP2 + "pipeline_model_parallel_layout: (t*999|)*999", ["more than 16384 layers"]),
        (
            PP2 + "pipeline_model_parallel_layout: E|L\nvirtual_pipeline_model_parallel_size: 2",
            ["gives vpp 1, but virtual_pipeline_model_parallel_size gives 2"],
        ),
        (NEMO_RL.replace("enabled: true", "enabled: false"), ["policy.megatron_cfg are not used"]),
        (VERL.replace("strategy: megatron", "strategy: fsdp"), ["'fsdp'", "are not used"]),
        ("rollout: {tensor_model_parallel_size: 2}", ["choose with --model: rollout"]),
        (PP2 + "defaults: [_self_, base]", ["Hydra config 'base'", "--cfg job"]),
        (PP2 + "defaults: [{model: llama}]", ["Hydra config 'model'"]),
        (PP2 + "defaults: gone.yaml", ["gone.yaml, which is not there"]),
        (PP2 + "defaults: my mesh.yaml", ["more than 32 files"]),
        (PP2 + "model:\n\u00a0\u00a0tensor_model_parallel_size: 2", [":3:1:", "no-break space"]),
        ("tensor_model_parallel_size: 2\u00a0", ["no-break space"]),
        (f"```yaml\n{PP2}```\n", ["Markdown code fence"]),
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
        "{pp: 4, embedding_stages: [0]}",
        "{tp: 2, gtp: 4, ep: 2, etp: 1, egtp: 2, pp: 2}",
        "{tp: 2, cp: 2, dynamic_cp: true, min_dynamic_cp: 4, expert_optimizer_instances: 2}",
    ],
)
def test_megatron_args_import_as_the_same_groups(rankmesh, spec, mesh):
    def plan(text, option):
        return rankmesh("plan", spec(text), "--world-size", "32", option).stdout

    text = rankmesh("import", "--", *plan(f"mesh: {mesh}", "--megatron-args").split()).stdout
    assert json.loads(plan(text, "--json")) == json.loads(plan(f"mesh: {mesh}", "--json"))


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


TITAN = """\ufeff# A comment.\r
[job]
description = "--tensor-parallel-size 8, in a text"
started = 2026-01-01T00:00:00Z
[parallelism]
data_parallel_shard_degree = -1
tensor_parallel_degree = 0x2
module_fqns_per_model_part = [["a"], ["b"]]
[experimental]
context_parallel_degree = 2.0
"""


def test_torchtitans_toml_and_flags(rankmesh, tmp_path):
    (tmp_path / "job.toml").write_text(TITAN)
    result = rankmesh("import", "job.toml", cwd=tmp_path)
    mesh = "version: 1\nmesh:\n  preset: torchtitan\n  tp: 2\n"
    assert result.stdout == mesh + "  cp: 2\n  dp_shard: auto\n"
    assert "tp: 2, from tensor_parallel_degree in job.toml:7:26" in result.stderr
    assert rankmesh("import", "--", "--parallelism.tensor-parallel-degree", "2").stdout == mesh
    flags = ["--job.config_file", "job.toml", "--parallelism.tensor_parallel_degree=4"]
    assert "  tp: 4\n  cp: 2\n" in rankmesh("import", "--", *flags, cwd=tmp_path).stdout
    assert "Python code" in rankmesh("import", "--", "--config", "llama3_70b", flags[-1]).stderr


@pytest.mark.parametrize(
    ("more", "phrase"),
    [
        ("tensor_parallel_degree = 4", "given twice"),
        ("sequence_parallel_degree = 4", "not among the torchtitan degrees"),
        ("[model]\nexpert_parallel_degree = 4", "not among the torchtitan degrees"),
        ("expert_parallel_degree = 2\nexpert_tensor_parallel_degree = 4", "torchtitan needs etp"),
        ("pipeline_parallel_degree = true", "a whole number"),
        ("pipeline_parallel_degree 2", "job.toml:11:"),
        ("```", "Markdown"),
        ("a." * 30_000 + "a = 1", "nested past the limit"),
        ("#" * 70_000, "64 KiB"),
    ],
    ids=range(9),
)
def test_torchtitans_toml_is_understood_or_refused(rankmesh, tmp_path, more, phrase):
    (tmp_path / "job.toml").write_text(TITAN + more)
    result = rankmesh("import", tmp_path / "job.toml")
    assert (result.returncode, result.stdout) == (2, "")
    assert phrase in result.stderr
