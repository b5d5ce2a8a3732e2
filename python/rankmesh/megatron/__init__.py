"""Runs an unchanged Megatron program on rankmesh's groups.

python -m rankmesh.megatron pretrain_gpt.py --tensor-model-parallel-size 2 ...
"""

from .. import _drop_in
from .._collection import ProcessGroupCollection
from .._drop_in.megatron import require_megatron_mesh, supply_torchrun_variables
from .._spec import SpecSource
from ..errors import SetupError

__all__ = ["groups", "install"]


def install(spec: SpecSource = None) -> None:
    """Works as `rankmesh.install`, and also prepares what Megatron needs before it is imported.

    It refuses a spec whose mesh is not Megatron's kind. Under mpirun or srun, it sets RANK and
    torchrun's other variables. Call it before Megatron parses its flags.
    """
    require_megatron_mesh(_drop_in.read_installed_spec(spec))
    _drop_in.install(spec)
    supply_torchrun_variables()


def groups() -> ProcessGroupCollection:
    """Returns the program's current groups. For example, `groups().tp` is Megatron's tp group."""
    if (job := _drop_in.current_job()) is None:
        raise SetupError(
            "there are no groups until init_process_group has run, under "
            "`python -m rankmesh.megatron` or after rankmesh.megatron.install()"
        )
    return ProcessGroupCollection._built(job.native, job)
