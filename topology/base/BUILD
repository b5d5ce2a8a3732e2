load("//tools:rules.bzl", "rankmesh_library")

# The bottom layer: errors, durations, ranks and grids, and helpers for the text of messages.
rankmesh_library(
    name = "base",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//control:__subpackages__",
        "//topology:__pkg__",
        "//topology/mesh:__pkg__",
        "//topology/placement:__pkg__",
        "//topology/plan:__pkg__",
        "//topology/presets:__pkg__",
        "//topology/reader:__pkg__",
        "//topology/spec:__pkg__",
    ],
    deps = [
        "//topology:base_headers",
        "@rankmesh_libraries//:fmt",
    ],
)
