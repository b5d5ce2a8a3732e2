load("//tools:rules.bzl", "rankmesh_library")

# The bottom layer: errors, durations, ranks and grids, and helpers for the text of messages.
rankmesh_library(
    name = "base",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//topology:base_headers",
        "@rankmesh_libraries//:fmt",
    ],
)
