load("//tools:rules.bzl", "rankmesh_library")

# What a spec says: its sizes and axes, and the names and options of its groups.
rankmesh_library(
    name = "spec",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//topology:spec_headers",
        "//topology/base",
    ],
)
