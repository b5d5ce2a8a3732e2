load("//tools:rules.bzl", "rankmesh_library")

# Other frameworks' axes and groups, with one file for each framework.
rankmesh_library(
    name = "presets",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//topology:__pkg__",
        "//topology/mesh:__pkg__",
        "//topology/plan:__pkg__",
        "//topology/reader:__pkg__",
    ],
    deps = ["//topology/spec"],
)
