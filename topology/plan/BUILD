load("//tools:rules.bzl", "rankmesh_library")

# The top layer: combines meshes and a placement into every group of a job.
rankmesh_library(
    name = "plan",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//topology:plan_headers",
        "//topology/mesh",
        "//topology/placement",
        "//topology/spec",
    ],
)
