load("//tools:rules.bzl", "rankmesh_library")

# The vocabulary that the layers of comm/ share.
rankmesh_library(
    name = "core",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = ["//comm/types"],
)
