"""The examples of docs/axes.md."""

import types

import torch


def python_1(run):
    # test_torchtitan.py has the real one.
    sizes = []
    world_size = torch.distributed.get_world_size
    run(runpy=types.SimpleNamespace(run_module=lambda *_, **__: sizes.append(world_size())))
    assert sizes == [4]
