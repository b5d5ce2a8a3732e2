"""Checks the entries of rankmesh._private against the installed torch or Megatron."""

import ast
import importlib
import inspect
import textwrap

import torch

from rankmesh import _private


def names_of(library):
    values = vars(_private).values()
    flat = [each for value in values for each in (value if isinstance(value, list) else [value])]
    names = [each for each in flat if isinstance(each, _private.PrivateName)]
    return [name for name in names if name.module.partition(".")[0] == library]


def lost_names(names):
    """For each name or member that is missing, the message that a user would get."""
    return [str(name.lost(member)) for name in names if is_due(name) for member in lost_parts(name)]


def is_due(name):
    if name.module.startswith("torch._C") and "nccl" in name.name:
        return torch.distributed.is_nccl_available() and torch.__version__ >= (name.since or "0")
    return torch.__version__ >= (name.since or "0")


def lost_parts(name):
    """The members that are missing, or [""] if the name itself is."""
    try:
        owner = importlib.import_module(name.module)
        owner = getattr(owner, name.class_name) if name.class_name else owner
    except (ModuleNotFoundError, AttributeError):
        return [""]
    if not has(owner, name.name):
        return [""]
    return [member for member in sorted(name.members) if not has(name.get(), member)]


def has(owner, name):
    """An attribute of instances, a parameter or a key shows only in the owner's source."""
    if hasattr(owner, name):
        return True
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(owner)))
    except (OSError, TypeError):  # It is written in C++.
        return False
    return any(name == name_defined_by(node) for node in ast.walk(tree))


def name_defined_by(node):
    match node:
        case ast.Attribute(attr=name, ctx=ast.Store()) | ast.arg(arg=name):
            return name
        case ast.AnnAssign(target=ast.Name(id=name)):
            return name
        case ast.Assign(value=ast.Constant(value=name)):
            return name
        case ast.Call(func=ast.Attribute(attr="__setattr__"), args=[ast.Constant(value=name), _]):
            return name
    return None
