load("//tools:rules.bzl", "rankmesh_library")

rankmesh_library(
    name = "shm",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//comm/backends/common",
        "//comm/backends/gloo",
    ],
)
