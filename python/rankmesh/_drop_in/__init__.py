"""The drop-in, which puts every process group of an unchanged program on rankmesh."""

import json
import os
import sys
from collections.abc import Mapping
from urllib.parse import quote, unquote

import rankmesh_enable
import torch.distributed as dist

from .. import _native
from .._device_mesh import patch_on_first_use
from .._job import Job
from .._run_script import why_torch_cannot_load_us
from .._spec import SpecSource, read_spec, to_json
from ..errors import SetupError, SpecError
from .launchers import INSTALLED_SPEC, pass_variables_to_other_hosts
from .loaded_meshes import patch_unpickling
from .megatron import MegatronHooks
from .torch_hooks import TorchHooks

_hooks: TorchHooks | None = None


def install(spec: SpecSource = None) -> None:
    """From here on, the groups that torch.distributed makes are rankmesh's.

    Call it before `init_process_group`. It also applies to the processes that this one starts
    afterwards. `spec` is a path or a dict, by default $RANKMESH_SPEC, and supplies the settings
    that the program leaves out. A second call only replaces the spec, if given one.
    """
    if _hooks is not None and spec is None:
        return
    _install_in_this_process(spec)
    if spec is not None:
        source = spec if isinstance(spec, Mapping) else os.path.abspath(spec)
        os.environ[INSTALLED_SPEC] = quote(to_json(source), safe="", errors="surrogateescape")
    os.environ[rankmesh_enable.VARIABLE] = "1"
    if why_not := why_torch_cannot_load_us():
        _native.warn(f"processes that this one starts will run on stock torch, because {why_not}")


def install_if_enabled() -> None:
    """Obeys RANKMESH_ENABLE. A wrong spec ends the process, since torch would hide the error."""
    if rankmesh_enable.is_enabled():
        try:
            _install_in_this_process(None)
        except (SetupError, SpecError) as error:
            print(f"rankmesh: {error}", file=sys.stderr)
            sys.exit(2)


def read_installed_spec(source: SpecSource) -> _native.Spec:
    """Reads the spec that `install(source)` stands for."""
    if source is None and (inherited := os.environ.get(INSTALLED_SPEC)):
        source = json.loads(unquote(inherited, errors="surrogateescape"))
    if source is None:
        source = os.environ.get("RANKMESH_SPEC") or None
    return read_spec(source, {})


def current_job() -> Job | None:
    """Returns the job that the last `init_process_group` started, unless it has been destroyed."""
    return _hooks.world.job if _hooks and _hooks.world else None


def _install_in_this_process(source: SpecSource) -> None:
    global _hooks
    if dist.is_initialized():
        raise SetupError(
            "torch.distributed is initialised already, and its default group cannot be replaced; "
            "call install() before init_process_group"
        )
    spec = read_installed_spec(source)
    has_mesh = _native.gives(spec, "mesh") or _native.gives(spec, "meshes")
    if _native.is_packed(spec) and not has_mesh:
        _native.refuse(
            spec,
            "cluster.placement",
            "`pack` needs the mesh's sizes at start-up, which is before the program gives them",
            "write the sizes under `mesh`",
        )
    if _hooks is not None:
        _hooks.spec = spec
        return
    _hooks = TorchHooks(spec)
    MegatronHooks(_hooks)
    patch_on_first_use()  # A DeviceMesh may call init_process_group from its own constructor.
    patch_unpickling()
    pass_variables_to_other_hosts()
