load("//tools:rules.bzl", "rankmesh_library")

# Resolves a mesh's sizes, and works out how its ranks lie along its axes.
rankmesh_library(
    name = "mesh",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//topology:__pkg__",
        "//topology/plan:__pkg__",
    ],
    deps = [
        "//topology:mesh_headers",
        "//topology/presets",
        "//topology/spec",
    ],
)
