load("//tools:rules.bzl", "rankmesh_library")

package(default_visibility = ["//:internal"])

# What backends are made from.
rankmesh_library(
    name = "common",
    srcs = [
        "comparing.cc",
        "direct_collective.cc",
        "ring_order.cc",
    ],
    hdrs = glob(["*.h"]),
    deps = ["//comm/runtime:lazy_communicator"],
)

rankmesh_library(
    name = "backends",
    srcs = ["registry.cc"],
    deps = [
        "//comm/backends/gloo",
        "//comm/backends/nccl",
        "//comm/backends/shm",
    ],
)
