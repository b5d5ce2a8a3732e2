"""Runs a torch.distributed program, unchanged, on rankmesh's groups."""

from ._run_script import run

if __name__ == "__main__":
    run("rankmesh")
