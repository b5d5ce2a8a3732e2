load("//tools:rules.bzl", "rankmesh_library")

# Nodes and domains, groups that cross them, and packing.
rankmesh_library(
    name = "placement",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//topology:__pkg__",
        "//topology/plan:__pkg__",
    ],
    deps = [
        "//topology:placement_headers",
        "//topology/spec",
    ],
)
