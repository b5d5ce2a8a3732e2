"""Gets our variables through the launchers that do not pass their environment on to the ranks."""

import json
import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .. import _native, _private
from .._patching import intercept, when_imported

# It holds the spec that was passed to `install`, as percent-encoded JSON.
INSTALLED_SPEC = "RANKMESH_INSTALLED_SPEC"
# These have one value for a whole job. RANKMESH_SECRET is left out, since launchers log variables.
_SETTINGS = ("ENABLE", "SPEC", "SET", "CHECKS", "LOG", "TRACE_DIR")
_VARIABLES = (INSTALLED_SPEC, *(f"RANKMESH_{name}" for name in _SETTINGS))


def pass_variables_to_other_hosts() -> None:
    """Patches DeepSpeed's launcher and Ray, if the program imports them."""
    when_imported("deepspeed.launcher.runner", _patch_deepspeed)
    when_imported("ray", lambda ray: intercept(ray, "init", _init_ray))
    when_imported(_private.RAY_TRAIN_VARIABLES.module, _patch_ray_train)


def _variables() -> dict[str, str]:
    return {name: os.environ[name] for name in _VARIABLES if name in os.environ}


def _patch_deepspeed(runner: ModuleType) -> None:
    """Extends the list of the variables that DeepSpeed exports to the other hosts."""
    for name, value in _variables().items():
        # DeepSpeed puts a value between double quotes in a shell command, and escapes nothing.
        if set(value) & set('"$`\\'):
            _native.warn(f"{name} holds a character that DeepSpeed cannot pass to other hosts")
        else:
            runner.EXPORT_ENVS.append(name)


def _patch_ray_train(_constants: ModuleType) -> None:
    """Extends Ray Train's own list, which counts even if `ray.init` ran before we were loaded."""
    if _private.RAY_TRAIN_VARIABLES.exists():
        _private.RAY_TRAIN_VARIABLES.get().update(_VARIABLES)


def _init_ray(original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Adds the variables to the job's runtime environment, since a cluster has its own."""
    job_config = options.get("job_config")
    given = options.get("runtime_env") or getattr(job_config, "runtime_env", None) or {}
    # Ray refuses a variable that both `ray job submit` and the program set.
    submitted = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}"))
    taken = submitted.get("runtime_env", {}).get("env_vars", {})
    ours = {name: value for name, value in _variables().items() if name not in taken}
    options["runtime_env"] = {**given, "env_vars": ours | dict(given.get("env_vars") or {})}
    return original(*arguments, **options)
