load("//tools:rules.bzl", "rankmesh_library")

# Remote calls, on links of their own.
rankmesh_library(
    name = "remote",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//:internal"],
    deps = [
        "//comm/ops",
        "//comm/trace",
    ],
)
