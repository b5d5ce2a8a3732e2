load("//tools:rules.bzl", "rankmesh_library")

# Shows a group to torch as a c10d::ProcessGroup.
rankmesh_library(
    name = "torch",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    implementation_deps = ["//third_party/gloo:declarations"],
    local_defines = ["USE_C10D_GLOO"],
    deps = [
        "//comm/backends/common",
        "//comm/runtime",
    ],
)
