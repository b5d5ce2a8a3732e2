load("//tools:rules.bzl", "rankmesh_library")

# The parts from which several backends are made.
rankmesh_library(
    name = "common",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//comm/core",
        "//control:endpoint",
        "//control:store",
    ],
)
