load("//tools:rules.bzl", "rankmesh_library")

# Group, and the operations that are built on its methods.
rankmesh_library(
    name = "comm",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//comm/runtime",
        "//comm/torch",
        "//reshard",
    ],
)
