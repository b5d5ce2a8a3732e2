"""The names in torch and Megatron that rankmesh depends on, and that a release may change freely.

The rest of the package reaches them only through this table. Nothing is looked up until it is used,
so this module imports neither library. tests/python/test_private_names.py checks every entry
against the installed releases.
"""

import sys
from collections.abc import Callable
from typing import Any

from ._patching import wrapped
from .errors import SetupError

_SUPPORTED = {
    "torch": "rankmesh supports torch 2.10 to 2.16",
    "megatron": "rankmesh.megatron supports Megatron-Core 0.14 to 0.21",
}


class PrivateName:
    """One entry of the table.

    `owner` is a module, or "module:Class". `name` is an attribute of the owner or of its instances,
    a parameter of its constructor, or a key that it writes. `members` lists, with spaces between
    them, the attributes or parameters of that thing which we also use. `since` is the first release
    of torch that is known to have the name.
    """

    def __init__(self, owner: str, name: str, members: str = "", *, since: str = "") -> None:
        self.module, _, self.class_name = owner.partition(":")
        self.name, self.members, self.since = name, set(members.split()), since

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """Calls the function, class or static method that has this name."""
        return self.get()(*arguments, **options)

    def exists(self) -> bool:
        """Returns whether the module or class has the name. Use it for those that are optional."""
        return hasattr(self._owner(), self.name)

    def get(self) -> Any:
        """Returns the attribute of the module or class, which must have been imported."""
        return self.of(self._owner())

    def of(self, instance: object) -> Any:
        """Returns the attribute of `instance`, or raises a SetupError that names what is lost."""
        try:
            return getattr(instance, self.name)
        except AttributeError as error:
            raise self.lost() from error

    def wrap(self, hook: Callable[..., Any], *, static: bool = False) -> None:
        """Makes every call of the function or method go to `hook(original, ...)`."""
        replacement = wrapped(self.get(), hook)
        setattr(self._owner(), self.name, staticmethod(replacement) if static else replacement)

    def lost(self, member: str = "") -> SetupError:
        """Returns the error for a release that lacks this name, or one of its members."""
        library = self.module.partition(".")[0]
        about = sys.modules.get("torch" if library == "torch" else "megatron.core.package_info")
        path = ".".join(filter(None, [self.module, self.class_name, self.name]))
        return SetupError(
            f"{_SUPPORTED[library]}, and {getattr(about, '__version__', 'this release')} has no "
            f"{path}{member and f'({member})'}; install a supported release in place of the one "
            f"at {getattr(sys.modules.get(self.module, about), '__file__', library)}"
        )

    def _owner(self) -> Any:
        module = sys.modules.get(self.module)
        return getattr(module, self.class_name, None) if self.class_name else module


# Process groups, and torch.distributed's tables of them.
_C10D = "torch.distributed.distributed_c10d"
_WORLD_MEMBERS = "pg_map pg_names pg_backend_config pg_group_ranks pg_to_tag tags_to_pg"
WORLD = PrivateName(_C10D, "_world", _WORLD_MEMBERS)
GET_DEFAULT_STORE = PrivateName(_C10D, "_get_default_store")
GET_DEFAULT_TIMEOUT = PrivateName(_C10D, "_get_default_timeout")
UPDATE_DEFAULT_PG = PrivateName(_C10D, "_update_default_pg")
REGISTER_PROCESS_GROUP = PrivateName(_C10D, "_register_process_group")
SET_PG_TIMEOUT = PrivateName(_C10D, "_set_pg_timeout")
SET_TIMEOUT = PrivateName(_C10D, "set_timeout", since="2.14")
NEW_GROUP = PrivateName(
    _C10D, "_new_group_with_tag", "ranks timeout backend_options pg_tag group_desc"
)
NCCL2_DEVICE = PrivateName(_C10D, "_nccl2_device", since="2.15")
RECORDER_HOOKS = PrivateName(f"{_C10D}:_World", "pg_flight_recorder_hooks", since="2.15")
BACKEND_OPTIONS = PrivateName(_C10D, "_DistributedBackendOptions")
BACKEND_PLUGINS = PrivateName(f"{_C10D}:Backend", "_plugins")
LOAD_BACKEND = PrivateName(f"{_C10D}:Backend", "_ensure_backend_registered", since="2.14")
GET_BACKEND = PrivateName(f"{_C10D}:ProcessGroup", "_get_backend")
DEVICE_TYPES = PrivateName(f"{_C10D}:ProcessGroup", "_device_types")
SET_GROUP_NAME = PrivateName(f"{_C10D}:ProcessGroup", "_set_group_name")
SET_GROUP_DESC = PrivateName(f"{_C10D}:ProcessGroup", "_set_group_desc")

# The flight recorder. Only builds with NCCL have the functions with "nccl" in their names.
_EXTENSION = "torch._C._distributed_c10d"
_DUMPS = ("_dump_fr_trace", "_dump_fr_trace_json", "_dump_nccl_trace", "_dump_nccl_trace_json")
DUMP_TRACE = [PrivateName(_EXTENSION, name) for name in _DUMPS]
RESET_TRACE = PrivateName(_EXTENSION, "_reset_fr_trace", since="2.16")
RESET_NCCL_TRACE = PrivateName(_EXTENSION, "_reset_fr_recording_nccl", since="2.11")

# DeviceMesh.
_MESH = "torch.distributed.device_mesh:DeviceMesh"
INIT_PROCESS_GROUPS = PrivateName(_MESH, "_init_process_groups")
INIT_ONE_PROCESS_GROUP = PrivateName(_MESH, "_init_one_process_group")
CONCATENATE = PrivateName(_MESH, "_concatenate")
GET_ROOT_MESH = PrivateName(_MESH, "_get_root_mesh")
INIT_BACKEND = PrivateName(_MESH, "_init_backend")
MESH_LAYOUT = PrivateName(_MESH, "_layout")
RANK_MAP = PrivateName(_MESH, "_rank_map")
FLAT_RANK_MAP = PrivateName(_MESH, "_flatten_rank_map")
DIM_GROUP_NAMES = PrivateName(_MESH, "_dim_group_names")
PG_REGISTRY = PrivateName(_MESH, "_pg_registry", since="2.11")
THREAD_ID = PrivateName(_MESH, "_thread_id")
MESH_HASH = PrivateName(_MESH, "_hash")
REMAP_TO_TENSOR = PrivateName("torch.distributed._mesh_layout:_MeshLayout", "remap_to_tensor")

# Tensors.
DTENSOR_SPEC = PrivateName("torch.distributed.tensor:DTensor", "_spec")
LOCAL_TENSOR = PrivateName("torch.distributed.tensor:DTensor", "_local_tensor")
SHARD_ORDER = PrivateName("torch.distributed.tensor._dtensor_spec:DTensorSpec", "shard_order")
STRIDED_SHARD = PrivateName("torch.distributed.tensor.placement_types", "_StridedShard")
ASYNC_TENSOR = PrivateName("torch.distributed._functional_collectives", "AsyncCollectiveTensor")
STORAGE_USE_COUNT = PrivateName("torch._C", "_storage_Use_Count")

# Modules, and the attributes in which wrappers keep the module that they wrap.
CHILDREN = PrivateName("torch.nn:Module", "_modules")
PARAMETERS = PrivateName("torch.nn:Module", "_parameters")
BUFFERS = PrivateName("torch.nn:Module", "_buffers")
NON_PERSISTENT_BUFFERS = PrivateName("torch.nn:Module", "_non_persistent_buffers_set")
FORWARD_PRE_HOOKS = PrivateName("torch.nn:Module", "_forward_pre_hooks")
STATE_DICT_PRE_HOOKS = PrivateName("torch.nn:Module", "_state_dict_pre_hooks")
SAVE_TO_STATE_DICT = PrivateName("torch.nn:Module", "_save_to_state_dict")
STATE_DICT_METADATA = PrivateName("torch.nn:Module", "_metadata")
EXTRA_STATE = PrivateName("torch.nn.modules.module", "_extra_state")
COMPILED_MODULE = PrivateName("torch._dynamo.eval_frame:OptimizedModule", "_orig_mod")
_CHECKPOINT = "torch.distributed.algorithms._checkpoint.checkpoint_wrapper"
CHECKPOINTED_MODULE = PrivateName(_CHECKPOINT, "_checkpoint_wrapped_module")
FSDP1_MODULE = PrivateName("torch.distributed.fsdp._common_utils", "_fsdp_wrapped_module")

# FSDP2.
_FSDP = "torch.distributed.fsdp._fully_shard._fsdp_param"
_FSDP_GROUP_MEMBERS = "fsdp_params wait_for_unshard reshard is_sharded"
FSDP_GROUP = PrivateName(f"{_FSDP}_group", "FSDPParamGroup", _FSDP_GROUP_MEMBERS)
SHARDED_PARAM = PrivateName(f"{_FSDP}:FSDPParam", "sharded_param")
SHARDED_PARAM_DATA = PrivateName(f"{_FSDP}:FSDPParam", "_sharded_param_data")
UNSHARDED_PARAM = PrivateName(f"{_FSDP}:FSDPParam", "_unsharded_param")
MODULE_INFO = PrivateName(f"{_FSDP}:FSDPParam", "_module_info")

# What rankmesh.testing separates or guards, so that several ranks can share a process.
UNREGISTER_PROCESS_GROUP = PrivateName(_C10D, "_unregister_process_group")
UNREGISTER_ALL_GROUPS = PrivateName(_C10D, "_unregister_all_process_groups")
_PROPAGATOR = "torch.distributed.tensor._sharding_prop:ShardingPropagator"
PROPAGATE_TENSOR_META = PrivateName(_PROPAGATOR, "_propagate_tensor_meta_non_cached")
SPEC_CLASS = PrivateName("torch.distributed.tensor._dtensor_spec", "DTensorSpec", "tensor_meta")
ENABLE_LOSS_OPS = PrivateName("torch.distributed.tensor.parallel.loss", "_enable_custom_loss_ops")
DISABLE_LOSS_OPS = PrivateName("torch.distributed.tensor.parallel.loss", "_disable_custom_loss_ops")
_MODES = "torch.utils._python_dispatch"
MODE_FLAGS = [
    PrivateName(_MODES, "_is_in_torch_dispatch_mode"),
    PrivateName(_MODES, "_is_in_non_infra_torch_dispatch_mode"),
    PrivateName(_MODES, "_is_in_any_mode_without_ignore_compile_internals"),
]
SET_MODE_FLAG = PrivateName(_MODES, "set_is_in_mode_without_ignore_compile_internals", since="2.14")

# Ray Train. The name is optional, and tests/frameworks checks its effect.
RAY_TRAIN_VARIABLES = PrivateName("ray.train.v2._internal.constants", "ENV_VARS_TO_PROPAGATE")

# Megatron.
INITIALIZE = PrivateName("megatron.core.parallel_state", "initialize_model_parallel")
DESTROY = PrivateName("megatron.core.parallel_state", "destroy_model_parallel")
CREATE_GROUP = PrivateName("megatron.core.parallel_state", "create_group", "group_desc")
PARSE_ARGS = PrivateName("megatron.training.arguments", "parse_args", "extra_args_provider")
MEGATRON_WRAPPER = PrivateName("megatron.core.distributed.data_parallel_base", "_BaseDataParallel")
_BUCKETS = "megatron.core.distributed.param_and_grad_buffer:_ParamAndGradBucketGroup"
GATHER_DISPATCHED = PrivateName(_BUCKETS, "param_gather_dispatched")
GATHER_HANDLE = PrivateName(_BUCKETS, "param_gather_handle")
