load("//tools:rules.bzl", "rankmesh_library")

# What comes before a rank has groups: its launcher, its device, its backends and the rendezvous.
rankmesh_library(
    name = "bootstrap",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    copts = ["-O1"],
    deps = ["//comm/backends"],
)
