"""Runs an unchanged Megatron program on rankmesh's groups.

python -m rankmesh.megatron pretrain_gpt.py --tensor-model-parallel-size 2 ...
"""

import os

import torch.distributed as dist

from .. import _native
from .._collection import ProcessGroupCollection
from .._spec import SpecSource, read_spec
from ..errors import SetupError
from ._hooks import Hooks

__all__ = ["groups", "install"]

_hooks: Hooks | None = None


def install(spec: SpecSource = None) -> None:
    """From now on, the process groups that this process makes are rankmesh's.

    Call it on every rank, before `init_process_group` and before Megatron parses its flags.
    Megatron may have been imported or not. `spec` is a path or a dict, by default $RANKMESH_SPEC;
    it supplies what the program leaves out. Calling it again replaces only the spec, if given.
    """
    global _hooks
    if _hooks is not None and spec is None:
        return
    if dist.is_initialized():
        raise SetupError(
            "torch.distributed is initialised already, and its default group cannot be replaced; "
            "call rankmesh.megatron.install() before init_process_group"
        )
    if spec is None:
        spec = os.environ.get("RANKMESH_SPEC") or None
    parsed = read_spec(spec, {})
    for key in ("meshes", "mesh.axes", "mesh.preset"):
        if _native.gives(parsed, key):
            _native.refuse(
                parsed,
                key,
                f"Megatron's initialiser lays out one mesh of its sizes, and the spec has `{key}`",
                "give it one `mesh` with tp, pp and so on, or use rankmesh.init",
            )
    if _native.is_packed(parsed) and not _native.gives(parsed, "mesh"):
        _native.refuse(
            parsed,
            "cluster.placement",
            "`pack` places the ranks as they meet, before Megatron has given its sizes",
            "write the sizes under `mesh`",
        )
    if _hooks is None:
        _hooks = Hooks(parsed)
    else:
        _hooks.spec = parsed


def groups() -> ProcessGroupCollection:
    """The program's groups as they are now: `groups().tp` is behind Megatron's tp group."""
    if _hooks is None or _hooks.world is None:
        raise SetupError(
            "there are no groups until init_process_group has run, under "
            "`python -m rankmesh.megatron` or after rankmesh.megatron.install()"
        )
    job = _hooks.world.job
    return ProcessGroupCollection._built(job.native, job)
