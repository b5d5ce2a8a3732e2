load("//tools:rules.bzl", "rankmesh_library")

# What a running job is doing: how its ranks tell, and how anyone asks.
rankmesh_library(
    name = "status",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    copts = ["-O1"],
    implementation_deps = [
        "//comm/torch",
        "@rankmesh_libraries//:json",
    ],
    linkopts = ["-ldl"],
    deps = [
        "//comm/runtime",
        "//groups/bootstrap",
    ],
)
