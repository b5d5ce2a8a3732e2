load("//tools:rules.bzl", "rankmesh_library")

# Carries out a group's tasks: their order, their deadlines, and what a failure does.
rankmesh_library(
    name = "live",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//:internal"],
    deps = [
        "//comm/ops",
        "//comm/remote",
        "//comm/trace",
    ],
)
