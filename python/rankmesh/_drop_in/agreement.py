"""Checks that a setting which both the spec and the program give has the same value in both."""

from .. import _native


def require_agreement(
    spec: _native.Spec, path: str, written: object, other_name: str, other: object
) -> None:
    """Raises a SpecError at the spec's key `path` if the values differ. The error shows both."""
    if written != other:
        problem = f"the spec's {path} gives {written}, but {other_name} is {other}"
        _native.refuse(spec, path, problem, "make the two agree, or leave one out")


def backend_of(spec: _native.Spec) -> tuple[str, str | None]:
    """Returns the key by which the spec chooses a backend, and the backend, if it has one."""
    if backend := spec.backend():
        return "runtime.backend", backend
    return "runtime.device", {"cpu": "gloo", "cuda": "nccl"}.get(spec.device())
