exports_files([
    ".clang-tidy",
    "README.md",
    "pyproject.toml",
] + glob(["docs/*.md"]))

cc_library(
    name = "rankmesh",
    visibility = ["//visibility:public"],
    deps = ["//groups"],
)

# Linking it makes `runtime.cpu_backend: mpi` work. Nothing else needs MPI.
cc_library(
    name = "mpi",
    tags = ["manual"],
    visibility = ["//visibility:public"],
    deps = ["//comm/backends/mpi"],
)

# With --define=mpi=1, the command and the Python package link it too.
config_setting(
    name = "with_mpi",
    define_values = {"mpi": "1"},
    visibility = ["//:__subpackages__"],
)
