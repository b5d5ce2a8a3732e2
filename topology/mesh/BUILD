load("//tools:rules.bzl", "rankmesh_library")

# Resolves a mesh's sizes, and works out how its ranks lie along its axes.
rankmesh_library(
    name = "mesh",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//topology:mesh_headers",
        "//topology/presets",
        "//topology/spec",
    ],
)
