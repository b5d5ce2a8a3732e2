"""rankmesh._private lists the private names of torch and Megatron that the package uses.

Run this file first when you try a new release of either. tests/drop_in checks Megatron's names.
"""

import ast
import functools
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from private_names import lost_names, names_of
from torch.distributed.device_mesh import DeviceMesh

import rankmesh
from rankmesh import _private
from rankmesh._private import PrivateName

PACKAGE = Path(rankmesh.__path__[0])
STANDARD_LIBRARY = {"_asdict", "_bootstrap", "_current_frames", "_find_and_load"}
SUFFIX_METHODS = {"endswith", "removesuffix", "replace"}


def test_torch_has_every_name():
    assert len(names_of("torch")) > 50
    assert lost_names(names_of("torch")) == []


@pytest.mark.parametrize(
    ("name", "phrase"),
    [
        (PrivateName("torch._gone", "_function"), "has no torch._gone._function;"),
        (PrivateName("torch.nn", "_gone"), "has no torch.nn._gone;"),
        (PrivateName("torch.nn:Gone", "_modules"), "has no torch.nn.Gone._modules;"),
        (PrivateName("torch.nn:Module", "_gone"), "has no torch.nn.Module._gone;"),
        (PrivateName("torch.nn", "Linear", "weight gone"), "has no torch.nn.Linear(gone);"),
        (PrivateName("torch.nn", "_gone", since="2.10"), "has no torch.nn._gone;"),
    ],
)
def test_the_check_names_what_is_lost(name, phrase):
    [message] = lost_names([name])
    assert phrase in message


def test_the_check_notices_when_torch_loses_a_name_of_the_table(monkeypatch):
    monkeypatch.delattr(DeviceMesh, "_get_root_mesh")
    [message] = lost_names(names_of("torch"))
    assert "has no torch.distributed.device_mesh.DeviceMesh._get_root_mesh;" in message


def test_a_program_is_told_which_name_is_lost(monkeypatch):
    monkeypatch.delattr(torch.distributed.distributed_c10d, "_update_default_pg")
    with rankmesh.init(device="cpu") as pgs, pytest.raises(rankmesh.SetupError) as caught:
        pgs.world.torch()
    assert str(caught.value).startswith(
        f"rankmesh supports torch 2.10 to 2.16, and {torch.__version__} has no "
        "torch.distributed.distributed_c10d._update_default_pg; install a supported release"
    )


def names_defined_in(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif is_own_attribute(node) and isinstance(node.ctx, ast.Store):
            yield node.attr
        if isinstance(node, ast.ClassDef):
            for line in node.body:
                if isinstance(line, ast.Assign | ast.AnnAssign):
                    yield ast.unparse(line.target if hasattr(line, "target") else line.targets[0])


def is_own_attribute(node):
    return isinstance(node, ast.Attribute) and ast.unparse(node.value) in ("self", "cls")


def names_used_in(tree):
    """Attributes, keywords, imports, and strings that look like a name or a module's path."""
    suffixes = set()
    for node in ast.walk(tree):  # It visits a parent before its children.
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in SUFFIX_METHODS:
            suffixes.update(node.args)
        elif isinstance(node, ast.JoinedStr):
            suffixes.update(node.values[1:])
        elif isinstance(node, ast.Attribute) and not is_own_attribute(node):
            yield node.attr
        elif isinstance(node, ast.keyword):
            yield node.arg or ""
        elif isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
            for path in [getattr(node, "module", ""), *(alias.name for alias in node.names)]:
                yield from path.split(".")
        elif isinstance(node, ast.Constant) and node not in suffixes:
            text = str(node.value)
            yield from text.split(".") if re.fullmatch(r"[\w.]+", text) else ()


@functools.cache
def allowed_names():
    """Our own private names, unless the table has the same one."""
    trees = [ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py")]
    ours = {name for tree in trees for name in names_defined_in(tree)} | {"_serves_for"}
    theirs = {each.name for library in ("torch", "megatron") for each in names_of(library)}
    return (ours - theirs) | STANDARD_LIBRARY


def foreign_private_names(source):
    used = set(names_used_in(ast.parse(source)))
    return {name for name in used - allowed_names() if re.match("_[A-Za-z]", name)}


def test_no_other_module_uses_a_private_name():
    paths = set(PACKAGE.rglob("*.py")) - {Path(_private.__file__)}
    found = {path.name: foreign_private_names(path.read_text()) for path in paths}
    assert {file: names for file, names in found.items() if names} == {}


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("dist.distributed_c10d._brand_new()", "_brand_new"),
        ("module._modules", "_modules"),
        ("mesh._thread_id = 1", "_thread_id"),
        ("getattr(tensor, '_local_tensor', None)", "_local_tensor"),
        ("DeviceMesh('cpu', _rank=0, _init_backend=False)", "_init_backend"),
        ("import torch._dynamo.config", "_dynamo"),
        ("from torch.distributed import _functional_collectives", "_functional_collectives"),
        ("is_a(x, 'megatron.core._hidden', 'Kind')", "_hidden"),
    ],
)
def test_each_way_to_use_a_private_name_is_found(source, name):
    assert name in foreign_private_names(source)


def test_importing_rankmesh_loads_no_more_of_torch_and_nothing_of_megatron():
    program = """
import sys, torch
before = set(sys.modules)
import rankmesh
print([name for name in sys.modules.keys() - before if name.startswith(("torch", "megatron"))])"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
