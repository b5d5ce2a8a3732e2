load("//tools:rules.bzl", "rankmesh_library")

# Finds a backend by its name.
rankmesh_library(
    name = "backends",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//comm/backends/common",
        "//comm/backends/gloo",
        "//comm/backends/ipc",
        "//comm/backends/nccl",
        "//comm/backends/shm",
    ],
)
