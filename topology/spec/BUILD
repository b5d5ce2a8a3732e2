load("//tools:rules.bzl", "rankmesh_library")

# What a spec says: its sizes and axes, and the names and options of its groups.
rankmesh_library(
    name = "spec",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//topology:__pkg__",
        "//topology/mesh:__pkg__",
        "//topology/placement:__pkg__",
        "//topology/plan:__pkg__",
        "//topology/presets:__pkg__",
        "//topology/reader:__pkg__",
    ],
    deps = [
        "//topology:spec_headers",
        "//topology/base",
    ],
)
