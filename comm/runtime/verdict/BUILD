load("//tools:rules.bzl", "rankmesh_library")

# How ranks find out who holds them up.
rankmesh_library(
    name = "verdict",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//comm/core",
        "//control:endpoint",
    ],
)
