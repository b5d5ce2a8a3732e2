"""Every way of giving a model's weights, with every way of changing them afterwards, on 2 ranks.

After a run, the model must compute with the same weights as the plan's other side holds, unless the
run was refused. A plan that was given the module must follow every change that the model survives.

usage: reshard_matrix.py [STEP]

Of the cases in which no module is given, it runs every STEPth.
"""

import itertools
import re
import sys
from collections import Counter

import torch
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.fsdp import FSDPModule, fully_shard
from torch.nn.parallel import DistributedDataParallel

import rankmesh

SHAPES = {"0.weight": (3, 3), "0.shift": (3,), "1.weight": (3, 3), "1.shift": (3,)}
versions = itertools.count()


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(3, 3))
        self.register_buffer("shift", torch.zeros(3))

    def forward(self, x):
        return x @ self.weight.float() + self.shift.float()


def new_weights():
    """Small whole numbers, with which every dtype computes exactly."""
    random = torch.Generator().manual_seed(next(versions))
    return {k: torch.randint(1, 99, shape, generator=random).float() for k, shape in SHAPES.items()}


def computes_with(model, weights):
    expected = torch.eye(3)
    for layer in "01":
        expected = expected @ weights[f"{layer}.weight"] + weights[f"{layer}.shift"]
    return torch.equal(forward(model), expected)


def bare(name):
    return re.sub(r"(_checkpoint_wrapped_module|_orig_mod|module)\.", "", name)


def layers(model):
    return [each for each in model.modules() if isinstance(each, Layer)]


def tensors(model):
    return dict([*model.named_parameters(), *model.named_buffers()])


def local(tensor):
    return getattr(tensor, "_local_tensor", tensor)


def wrapped(model, _mesh):
    model[1] = checkpoint_wrapper(torch.compile(model[1], backend="eager"))
    return DistributedDataParallel(model)


def fsdp(model, mesh):
    fully_shard(model[0], mesh=mesh, reshard_after_forward=False)
    return fully_shard(model, mesh=mesh)


def used_fsdp(model, mesh):
    forward(fsdp(model, mesh))
    return model


def boxes(model):
    """Views of the local tensors."""
    found = {}
    for name, tensor in tensors(model).items():
        first = 2 * torch.distributed.get_rank() * (tensor is not local(tensor))
        offset = (first, 0)[: tensor.dim()]
        found[name] = rankmesh.Shard(local(tensor)[:], tensor.shape, offset)
    return found


def function_of_a_dict(model):
    kept = tensors(model)
    return lambda: kept


def forward(model):
    with torch.no_grad():
        return model(torch.eye(3))


def prefetch(model):
    for each in model.modules():
        if isinstance(each, FSDPModule):
            each.unshard(async_op=True)


def new_data(model):
    for tensor in tensors(model).values():
        tensor.data = tensor.data.clone()


def new_parameter(model):
    layer = layers(model)[1]
    layer.weight = nn.Parameter(layer.weight.detach().clone())


def new_buffer(model):
    layers(model)[0].shift = layers(model)[0].shift.clone()


def swapped_parameters(model):
    first, second = layers(model)
    first.weight, second.weight = second.weight, first.weight


def new_layer(model):
    getattr(model, "module", model)[0] = Layer()


def assigned(model):
    model.load_state_dict({k: x.clone() for k, x in model.state_dict().items()}, assign=True)


def checkpointed(model):
    inner = getattr(model, "module", model)
    inner[0] = checkpoint_wrapper(inner[0])


def sharded(model):
    if type(model) is nn.Sequential:
        fsdp(model, mesh)


MODELS = {"plain": lambda model, _: model, "wrapped": wrapped, "fsdp": fsdp, "used fsdp": used_fsdp}
WAYS = {
    "module": lambda model: model,
    "parameters": tensors,
    "state_dict": lambda model: model.state_dict(),
    "data": lambda model: {name: x.data for name, x in tensors(model).items()},
    "views": boxes,
    "state_dict method": lambda model: model.state_dict,
    "function": lambda model: lambda: tensors(model),
    "function of a dict": function_of_a_dict,
}
CHANGES = {
    "none": lambda _: None,
    "there and back": lambda model: model.double().float(),
    "other dtype": lambda model: model.double(),
} | {
    change.__name__: change
    for change in (
        *(forward, prefetch, new_data, new_parameter, new_buffer, swapped_parameters, new_layer),
        *(assigned, checkpointed, sharded),
    )
}
# After these FSDP2 may go on with its old parameters, whoever writes to the new ones.
BEHIND_FSDPS_BACK = {"new_data", "new_parameter", "swapped_parameters"}


def set_weights(model, weights):
    state = model.state_dict()
    for name, tensor in state.items():
        whole = weights[bare(name)]
        own = whole if tensor is local(tensor) else whole.chunk(2)[torch.distributed.get_rank()]
        local(tensor).copy_(own)


def outcome(kind, way, change, is_source):
    model = MODELS[kind](nn.Sequential(Layer(), Layer()), mesh)
    given = WAYS[way](model)
    other = nn.Sequential(Layer(), Layer())
    # A dict has its wrappers' names, so the other side then takes those too.
    names = () if way == "module" else given() if callable(given) else given
    renamed = other
    if any(name not in SHAPES for name in names):
        renamed = {name: tensors(other)[bare(name)] for name in names}
    try:
        move = world.plan_reshard(*((given, renamed) if is_source else (renamed, given)))
        move.run()
        CHANGES[change](model)
        for _ in range(2):
            weights = new_weights()
            set_weights(model if is_source else other, weights)
            move.run()
            right = computes_with(model, weights) and computes_with(other, weights)
            if not all(world.all_gather_object(right)):
                return "stale"
    except rankmesh.MismatchError:
        return "refused"
    return "followed"


torch.compiler.set_stance("force_eager")
with rankmesh.init() as pgs:
    world, mesh = pgs.world, pgs.device_mesh("world")
    counts, step = Counter(), int(sys.argv[1]) if sys.argv[1:] else 1
    for number, case in enumerate(itertools.product(MODELS, WAYS, CHANGES, [True, False])):
        kind, way, change, _ = case
        if way != "module" and number % step:
            continue
        if (kind, change) == ("used fsdp", "other dtype"):
            continue  # FSDP2's own forward fails after that.
        found = outcome(*case)
        counts[way, found] += 1
        assert found != "stale", case
        if way == "module" and not ("fsdp" in kind and change in BEHIND_FSDPS_BACK):
            assert found == "followed", case
        is_gathered_alias = kind == "used fsdp" and way in ("data", "views")
        if not is_gathered_alias and change in ("none", "forward", "prefetch"):
            assert found == "followed", case
    for way in WAYS if pgs.rank() == 0 else ():
        print(f"{way}: {counts[way, 'followed']} followed, {counts[way, 'refused']} refused")
print("done")
