load("@libtorch//:config.bzl", "HAS_NCCL")
load("//tools:rules.bzl", "rankmesh_library")

rankmesh_library(
    name = "ipc",
    srcs = glob(
        ["*.cc"],
        exclude = ["not_built.cc"],
    ) if HAS_NCCL else ["not_built.cc"],
    hdrs = glob(["*.h"]),
    implementation_deps = ["@libtorch//:cuda"],
    linkopts = ["-ldl"],
    deps = [
        "//comm/backends/common",
        "//comm/backends/nccl",
        "//comm/backends/shm",
    ],
)
