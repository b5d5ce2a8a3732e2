exports_files([
    ".clang-tidy",
    "README.md",
    "pyproject.toml",
] + glob(["docs/*.md"]))

cc_library(
    name = "rankmesh",
    visibility = ["//visibility:public"],
    deps = [
        "//comm:composite",
        "//groups",
    ],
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
    visibility = ["//:internal"],
)

# Who may use the insides of control/ and comm/. topology/ is not among them, so dependencies point one way.
package_group(
    name = "internal",
    packages = [
        "//bench/...",
        "//cli",
        "//comm/...",
        "//control",
        "//groups/...",
        "//python/...",
        "//reshard/...",
        "//testing/...",
        "//tests/...",
    ],
)
