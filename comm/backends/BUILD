load("@libtorch//:config.bzl", "HAS_NCCL")
load("//tools:rules.bzl", "rankmesh_library")

package(default_visibility = ["//:internal"])

rankmesh_library(
    name = "issue",
    hdrs = ["issue.h"],
    visibility = ["//visibility:private"],
    deps = ["//comm/core"],
)

rankmesh_library(
    name = "gloo",
    srcs = ["gloo.cc"],
    hdrs = ["gloo.h"],
    implementation_deps = [
        ":issue",
        "//third_party/gloo:declarations",
    ],
    local_defines = ["USE_C10D_GLOO"],
    deps = ["//comm/control"],
)

rankmesh_library(
    name = "nccl",
    srcs = ["nccl.cc" if HAS_NCCL else "no_nccl.cc"],
    hdrs = ["nccl.h"],
    implementation_deps = [
        ":issue",
        "@libtorch//:cuda",
    ],
    local_defines = ["USE_C10D_NCCL"],
    deps = ["//comm/control"],
)
