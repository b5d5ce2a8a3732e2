load("//tools:rules.bzl", "rankmesh_library")

package(default_visibility = ["//:internal"])

# Runs calls: their order, deadlines and checks, and what a failure does.
rankmesh_library(
    name = "runtime",
    srcs = glob(
        ["*.cc"],
        exclude = ["lazy_communicator.cc"],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = ["lazy_communicator.h"],
    ),
    deps = [
        "//comm/ops",
        "//comm/rpc",
        "//comm/runtime/verdict",
        "//control:store",
    ],
)

rankmesh_library(
    name = "lazy_communicator",
    srcs = ["lazy_communicator.cc"],
    hdrs = ["lazy_communicator.h"],
    deps = [
        "//comm/core",
        "//control:endpoint",
        "//control:store",
    ],
)
