"""What Megatron asks of NCCL. `./dev megatron-test` leaves these out where torch has no CUDA."""

import pytest
import torch
import torch.distributed as dist
from gpu_ranks import SIMULATED, ledger
from jobs import beside_stock, on_megatron

import rankmesh

only_simulated = pytest.mark.skipif(not SIMULATED, reason="it reads the simulator's ledger")


def options_of(group):
    options = group._get_backend(torch.device("cuda")).options
    return options.is_high_priority_stream, options.config.max_ctas, options.config.net_name


@pytest.fixture
def options_file(tmp_path):
    path = tmp_path / "nccl.yaml"
    path.write_text("{tp: {min_ctas: 2, max_ctas: 8, cga_cluster_size: 0}, pp: {net_name: Socket}}")
    return str(path)


@only_simulated
def test_the_options_file_high_priority_streams_and_sharp_reach_nccl(options_file):
    def body(state):
        state.initialize_model_parallel(
            2,
            nccl_communicator_config_path=options_file,
            high_priority_stream_groups=["dp"],
            use_sharp=True,
        )
        tp, dp = state.get_tensor_model_parallel_group(), state.get_data_parallel_group()
        for group in (tp, dp):
            dist.barrier(group)
        pp = state.get_pipeline_model_parallel_group()
        return ledger()["made"], list(map(options_of, (tp, dp, pp)))

    ours, stock = beside_stock(4, body)
    for (our_made, our_options), (stock_made, stock_options) in zip(ours, stock, strict=True):
        assert our_options == stock_options
        # From 2.15, torch also connects the groups that are never used.
        assert all(communicator in stock_made for communicator in our_made)
    made, (tp, dp, pp) = ours[0]
    assert made == [
        {"size": 2, "collnetEnable": 1},
        {"size": 2, "minCTAs": 2, "maxCTAs": 8, "cgaClusterSize": 0},
        {"size": 2},
    ]
    assert (tp[:2], dp[0], pp[2]) == ((False, 8), True, "Socket")


def test_the_specs_options_are_added_and_must_agree(options_file):
    def body(state):
        state.initialize_model_parallel(2, nccl_communicator_config_path=options_file)
        found = options_of(state.get_tensor_model_parallel_group())[:2]
        state.destroy_model_parallel()
        dist.destroy_process_group()

        rankmesh.megatron.install({"groups": {"tp": {"nccl": {"max_ctas": 4}}}})
        dist.init_process_group("nccl")
        with pytest.raises(rankmesh.SpecError, match=r"tp\.nccl\.max_ctas gives 4.* is 8"):
            state.initialize_model_parallel(2, nccl_communicator_config_path=options_file)
        return found

    spec = {"groups": {"tp": {"nccl": {"is_high_priority_stream": True}}}}
    assert on_megatron(2, body, spec) == [(True, 8)] * 2


@only_simulated
def test_the_gpu_is_the_one_that_the_program_chose():
    def body(_state):
        torch.cuda.set_device(1 - torch.cuda.current_device())
        dist.init_process_group("nccl")
        dist.all_reduce(x := torch.ones(1, device="cuda"))
        return x.item(), rankmesh.megatron.groups().device().index

    assert on_megatron(2, body, initialise=False) == [(2, 1), (2, 0)]


def test_options_for_which_the_spec_has_no_key_reach_the_group():
    def body(_state):
        options = dist.ProcessGroupNCCL.Options()
        options.config.split_share, options.config.max_ctas = 1, 4
        config = (
            dist.new_group(pg_options=options)._get_backend(torch.device("cuda")).options.config
        )
        return config.split_share, config.max_ctas

    assert on_megatron(2, body) == [(1, 4)] * 2
