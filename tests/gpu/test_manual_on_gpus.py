"""The examples of docs/gpus.md, as they stand there. They share one job of two ranks."""

import re
from pathlib import Path

import torch
from support import full, on_mesh
from torch.nn.parallel import DistributedDataParallel

PAGE = Path(__file__).parents[2] / "docs/gpus.md"


def streams(pgs, run):
    names = run(gradients=full(1 + pgs.rank(), 2, 2), inputs=full(1, 1, 2), weight=full(2, 2, 2))
    assert names["activations"].tolist() == [[4, 4]]
    assert names["weight"].tolist() == [[0.5, 0.5]] * 2


def suspending(pgs, run):
    states = []
    run(generate=lambda: states.append(pgs.is_suspended()))
    assert (states, pgs.is_suspended()) == ([True], False)
    assert pgs.dp.all_gather(full(pgs.rank(), 1)).tolist() == [0, 1]


def cuda_graphs(_pgs, run):
    names = run(torch=torch, x=full(1, 2))
    assert names["x"].tolist() == [2, 2]
    del names["graph"]


def commit_step(pgs, run):
    layer = torch.nn.Linear(1, 1, bias=False, device="cuda")
    torch.nn.init.zeros_(layer.weight)
    model = DistributedDataParallel(layer, process_group=pgs.dp.torch())
    optimizer = torch.optim.SGD(layer.parameters(), lr=1, foreach=False)
    run(loss=model(full(1 + pgs.rank(), 1, 1)).sum(), optimizer=optimizer)
    assert layer.weight.item() == -1.5


def test_the_examples_give_the_right_values():
    examples = re.findall(r"^```python\n(.*?)^```", PAGE.read_text(), re.M | re.S)
    scenes = [streams, suspending, cuda_graphs, commit_step]

    def body(pgs):
        for scene, text in zip(scenes, examples, strict=True):

            def run(text=text, **names):
                exec(text, names := {"pgs": pgs} | names)
                return names

            scene(pgs, run)

    on_mesh(2, body)
