load("//tools:rules.bzl", "rankmesh_library")

# How the processes that are left agree on who goes on. No libtorch, and no network of its own.
rankmesh_library(
    name = "recovery",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    copts = ["-O1"],
    deps = [
        "//control:endpoint",
        "//topology",
    ],
)
