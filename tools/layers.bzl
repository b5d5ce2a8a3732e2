"""The order of the library's layers, from which each target gets its visibility."""

# From the bottom to the top. A package may depend only on the packages that come before it.
LAYERS = [
    "topology/base",
    "topology/spec",
    "topology/presets",
    "topology/reader",
    "topology/mesh",
    "topology/placement",
    "topology/plan",
    "topology",
    "control",
    "comm/types",
    "comm/core",
    "comm/ops",
    "comm/rpc",
    "comm/runtime/verdict",
    "comm/runtime",
    "comm/backends/common",
    "comm/backends/gloo",
    "comm/backends/shm",
    "comm/backends/nccl",
    "comm/backends/ipc",
    "comm/backends/mpi",
    "comm/backends",
    "comm/torch",
    "reshard/geometry",
    "reshard",
    "comm",
    "groups/bootstrap",
    "groups/recovery",
    "groups/status",
    "groups",
    "advisor",
    "testing",
    "python",
    "cli/import",
    "cli",
]

def layers_above(package):
    """The visibility of a target in this package.

    Args:
      package: the path of the package.

    Returns:
      The higher layers, the tests and benchmarks, and the root, which has the public targets. For a
      package that is not a layer, such as a test's, it is None, and so the package's default applies.
    """
    if package not in LAYERS:
        return None
    above = LAYERS[LAYERS.index(package) + 1:]
    return ["//%s:__pkg__" % layer for layer in above] + [
        "//:__pkg__",
        "//bench:__pkg__",
        "//tests:__subpackages__",
    ]
