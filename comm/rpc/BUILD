load("//tools:rules.bzl", "rankmesh_library")

# Remote calls.
rankmesh_library(
    name = "rpc",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//comm/ops",
        "//control:endpoint",
    ],
)
