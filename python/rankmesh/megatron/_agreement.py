"""What is said twice, by the spec and by the program, must agree."""

from .. import _native


def require_agreement(
    spec: _native.Spec, path: str, written: object, other_name: str, other: object
) -> None:
    """Raises a SpecError at the spec's key `path`, which names both."""
    if written != other:
        refuse_conflict(spec, path, written, other_name, other)


def refuse_conflict(
    spec: _native.Spec, path: str, written: object, other_name: str, other: object
) -> None:
    _native.refuse(
        spec,
        path,
        f"the spec's {path} gives {written}, but {other_name} is {other}",
        "make the two agree, or leave one out",
    )


def backend_of(spec: _native.Spec) -> tuple[str, str | None]:
    """The key by which the spec chooses a backend, and its choice."""
    if backend := spec.backend():
        return "runtime.backend", backend
    return "runtime.device", {"cpu": "gloo", "cuda": "nccl"}.get(spec.device())
