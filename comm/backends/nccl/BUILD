load("@libtorch//:config.bzl", "HAS_NCCL")
load("//tools:rules.bzl", "rankmesh_library")

rankmesh_library(
    name = "nccl",
    srcs = glob(
        ["*.cc"],
        exclude = ["not_built.cc"],
    ) if HAS_NCCL else ["not_built.cc"],
    hdrs = glob(["*.h"]),
    implementation_deps = ["@libtorch//:cuda"],
    linkopts = ["-ldl"],
    local_defines = ["USE_C10D_NCCL"],
    deps = ["//comm/backends/common"],
)
