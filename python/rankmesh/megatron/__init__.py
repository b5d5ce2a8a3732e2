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
    """Makes every process group that this process creates from now on a rankmesh group.

    Call it on every rank, before `init_process_group` and before Megatron parses its flags. It does
    not matter whether Megatron has been imported. `spec` is a path or a dict, by default
    $RANKMESH_SPEC, and supplies the settings that the program leaves out. A second call only
    replaces the spec, if given one.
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
                f"Megatron's initialiser lays out one mesh with fixed axes; the spec has `{key}`",
                "write a single `mesh` with tp, pp and so on, or use rankmesh.init",
            )
    if _native.is_packed(parsed) and not _native.gives(parsed, "mesh"):
        _native.refuse(
            parsed,
            "cluster.placement",
            "`pack` needs the mesh's sizes at start-up, which is before Megatron gives them",
            "write the sizes under `mesh`",
        )
    if _hooks is None:
        _hooks = Hooks(parsed)
    else:
        _hooks.spec = parsed


def groups() -> ProcessGroupCollection:
    """Returns the program's current groups. For example, `groups().tp` is Megatron's tp group."""
    if _hooks is None or _hooks.world is None:
        raise SetupError(
            "there are no groups until init_process_group has run, under "
            "`python -m rankmesh.megatron` or after rankmesh.megatron.install()"
        )
    job = _hooks.world.job
    return ProcessGroupCollection._built(job.native, job)
