load("//tools:rules.bzl", "rankmesh_library")

# Turns a spec into a plan, without libtorch or sockets. Each subfolder is one of the layers in
# tools/layers.bzl.
cc_library(
    name = "topology",
    visibility = ["//visibility:public"],
    deps = [
        "//topology/plan",
        "//topology/reader",
    ],
)

# The headers in this folder are the public ones, and include only one another. Each target below
# holds those that one layer implements.

rankmesh_library(
    name = "base_headers",
    hdrs = [
        "duration.h",
        "error.h",
        "ranks.h",
    ],
    visibility = ["//topology/base:__pkg__"],
)

rankmesh_library(
    name = "spec_headers",
    hdrs = ["spec.h"],
    visibility = ["//topology/spec:__pkg__"],
    deps = [":base_headers"],
)

rankmesh_library(
    name = "mesh_headers",
    hdrs = ["mesh.h"],
    visibility = ["//topology/mesh:__pkg__"],
    deps = [":spec_headers"],
)

rankmesh_library(
    name = "placement_headers",
    hdrs = [
        "partition.h",
        "placement.h",
    ],
    visibility = ["//topology/placement:__pkg__"],
    deps = [":spec_headers"],
)

rankmesh_library(
    name = "plan_headers",
    hdrs = ["plan.h"],
    visibility = ["//topology/plan:__pkg__"],
    deps = [
        ":mesh_headers",
        ":placement_headers",
    ],
)
