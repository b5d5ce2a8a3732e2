load("//tools:rules.bzl", "rankmesh_library")

# Each operation, written once for every backend as a program of primitives.
rankmesh_library(
    name = "ops",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = ["//comm/core"],
)
