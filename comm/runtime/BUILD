load("//tools:rules.bzl", "rankmesh_library")

# Runs calls: their order, deadlines and checks, and what a failure does.
rankmesh_library(
    name = "runtime",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//comm/ops",
        "//comm/rpc",
        "//comm/runtime/verdict",
        "//control:store",
    ],
)
