load("//tools:rules.bzl", "rankmesh_library")

# Plans how to move tensors from one sharding to another, and moves them over a group.
rankmesh_library(
    name = "reshard",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//comm/runtime",
        "//reshard/geometry",
    ],
)
