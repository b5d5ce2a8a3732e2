"""Runs a Megatron program, unchanged, on rankmesh's groups."""

from .._drop_in.megatron import supply_torchrun_variables
from .._run_script import run

if __name__ == "__main__":
    supply_torchrun_variables()
    run("rankmesh.megatron")
