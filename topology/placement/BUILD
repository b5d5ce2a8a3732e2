load("//tools:rules.bzl", "rankmesh_library")

# Nodes and domains, groups that cross them, and packing.
rankmesh_library(
    name = "placement",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//topology:placement_headers",
        "//topology/spec",
    ],
)
