load("//tools:rules.bzl", "rankmesh_library")

# What a rank has done and is doing, and how ranks find out from that who holds them up.
rankmesh_library(
    name = "trace",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//:internal"],
    deps = ["//comm/control"],
)
