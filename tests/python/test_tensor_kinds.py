"""Every kind of tensor gives the right values or an ArgumentError, at every entrance."""

from contextlib import suppress

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.testing._internal.two_tensor import TwoTensor

import rankmesh
from rankmesh import Transfer, autograd
from rankmesh.testing import run_ranks

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def values():
    return torch.tensor([[1.0, 2.0], [3.0, 4.0]])


def with_storage_of(size):
    tensor = values()
    tensor.untyped_storage().resize_(size)
    return tensor


class Tagged(torch.Tensor):
    """Its memory is its values."""


ENTRANCES = {
    "all_reduce": lambda g, x: (g.all_reduce(x, "max"), x)[1],
    "all_reduce_fused": lambda g, x: (g.all_reduce_fused([values(), x], "max"), x)[1],
    "reduce": lambda g, x: (g.reduce(x, 0, "max"), x)[1],
    "broadcast": lambda g, x: (g.broadcast(x, 0), x)[1],
    "all_gather": lambda g, x: g.all_gather_async(x).wait()[2:],
    "all_gather_v": lambda g, x: g.all_gather_v(x)[g.next()],
    "all_gather_v out": lambda g, x: g.all_gather_v(values(), out=[values(), x])[1],
    "reduce_scatter": lambda g, x: g.all_gather(g.reduce_scatter(x, "max")),
    "reduce_scatter out": lambda g, x: g.reduce_scatter(values().repeat(2, 1), "max", out=x),
    "gather": lambda g, x: [*g.gather(x, 0), values()][0],
    "scatter out": lambda g, x: g.scatter([values(), values()], 0, out=x),
    "all_to_all": lambda g, x: g.all_to_all(g.all_to_all(x)),
    "all_to_all out": lambda g, x: g.all_to_all(g.all_to_all(values()), send_sizes=[1, 1], out=x),
    "all_to_all list": lambda g, x: g.all_to_all([x, x])[g.next()],
    "ring_shift": lambda g, x: g.ring_shift(x),
    "exchange": lambda g, x: (
        g.exchange([Transfer.send(values(), g.next()), Transfer.recv(x, g.next())]),
        x,
    )[1],
    "send": lambda g, x: (g.send_async(x, g.next()), g.recv(y := values() * 0, g.next()), y)[2],
    "send_dict": lambda g, x: (g.send_dict_async({"x": x}, g.next()), g.recv_dict(g.next()))[1][
        "x"
    ],
    "call": lambda g, x: g.call(g.next(), "echo", {"x": [x]})["x"][0],
    "hierarchy": lambda g, x: rankmesh.Hierarchy([g]).all_gather(x)[:2],
    "autograd": lambda g, x: autograd.all_gather(g, x, 0)[:2],
}
ACCEPTED = {
    "plain": values,
    "parameter": lambda: torch.nn.Parameter(values()),
    "subclass": lambda: values().as_subclass(Tagged),
    "negated": lambda: torch._neg_view(-values()),
    "imaginary part of a conjugate": lambda: (values() * -1j).conj().imag,
    "copy on write": lambda: values()._lazy_clone(),
}
REFUSED = {
    "wrapper": lambda: TwoTensor(values(), values()),
    "fake": lambda: FakeTensorMode().from_tensor(values()),
    "meta": lambda: values().to("meta"),
    "sparse": lambda: values().to_sparse(),
    "compressed": lambda: values().to_sparse_csr(),
    "quantized": lambda: torch.quantize_per_tensor(values(), 1.0, 0, torch.qint8),
    "nested": lambda: torch.nested.nested_tensor(list(values())),
    "jagged": lambda: torch.nested.nested_tensor(list(values()), layout=torch.jagged),
    "functional": lambda: torch._to_functional_tensor(values()),
    "zeros without memory": lambda: torch._efficientzerotensor(2, 2),
    "freed": lambda: with_storage_of(0),
    "shrunk": lambda: with_storage_of(12),
}


def at_every_entrance(check):
    def body(pgs):
        pgs.tp.serve("echo", lambda x: x)
        for name, enter in ENTRANCES.items():
            check(name, lambda x, enter=enter: enter(pgs.tp, x))
        assert pgs.tp.all_gather_object(pgs.rank()) == [0, 1]

    run_ranks({"mesh": {"tp": 2}}, body)


@pytest.mark.parametrize("kind", ACCEPTED)
def test_the_values_arrive(kind):
    def check(name, enter):
        assert enter(ACCEPTED[kind]()).tolist() == values().tolist(), name

    at_every_entrance(check)


@pytest.mark.parametrize("kind", REFUSED)
def test_it_is_refused(kind):
    tensor = REFUSED[kind]()

    def check(_name, enter):
        with pytest.raises(rankmesh.ArgumentError):
            enter(tensor)

    at_every_entrance(check)


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: torch.vmap(f)(torch.stack([values(), values()])),
        lambda f: torch.func.grad(f)(values()),
        lambda f: torch.func.functionalize(f)(values()),
    ],
    ids=["vmap", "grad", "functionalize"],
)
def test_functorchs_wrappers_are_refused(transform):
    def check(_name, enter):
        with pytest.raises(rankmesh.ArgumentError):
            transform(enter)

    at_every_entrance(check)


def test_plain_tensors_and_objects_travel_from_inside_a_transform_or_a_mode():
    def body(pgs):
        plain, results = values(), []

        def communicate(x):
            results.append((pgs.tp.all_gather(plain), pgs.tp.all_gather_object(pgs.rank())))
            return x.sum()

        torch.func.grad(communicate)(values())
        with FakeTensorMode():
            communicate(torch.ones(1))
        return [(gathered.tolist(), ranks) for gathered, ranks in results]

    assert run_ranks({"mesh": {"tp": 2}}, body) == [[(values().tolist() * 2, [0, 1])] * 2] * 2


def test_a_functional_collectives_result_is_right_or_refused():
    accepted = set()

    def check(name, enter):
        with suppress(rankmesh.ArgumentError):
            assert enter(AsyncCollectiveTensor(values())).tolist() == values().tolist(), name
            accepted.add(name)

    at_every_entrance(check)
    assert accepted == {"call"}


def test_a_served_function_cannot_return_a_wrapper():
    def body(pgs):
        with pytest.raises(rankmesh.RemoteError, match=r"subclass.*to_local"):
            pgs.tp.remote(REFUSED["wrapper"], name="wrapper")()

    run_ranks({"mesh": {"tp": 2}}, body)
