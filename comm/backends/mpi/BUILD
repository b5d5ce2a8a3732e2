load("//tools:rules.bzl", "rankmesh_library")

# "manual" keeps `//...` from needing MPI.
rankmesh_library(
    name = "mpi",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    tags = ["manual"],
    deps = [
        "//comm/backends/common",
        "@rankmesh_mpi",
    ],
    alwayslink = True,
)
