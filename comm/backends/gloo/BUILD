load("//tools:rules.bzl", "rankmesh_library")

rankmesh_library(
    name = "gloo",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    implementation_deps = ["//third_party/gloo:declarations"],
    local_defines = ["USE_C10D_GLOO"],
    deps = ["//comm/backends/common"],
)
