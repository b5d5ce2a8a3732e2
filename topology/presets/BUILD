load("//tools:rules.bzl", "rankmesh_library")

# Other frameworks' axes and groups, with one file for each framework.
rankmesh_library(
    name = "presets",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = ["//topology/spec"],
)
