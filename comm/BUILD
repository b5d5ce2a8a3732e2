load("//tools:rules.bzl", "rankmesh_library")

rankmesh_library(
    name = "types",
    srcs = [
        "options.cc",
        "remote.cc",
        "trace.cc",
        "value.cc",
    ],
    hdrs = [
        "errors.h",
        "operation.h",
        "options.h",
        "pending.h",
        "remote.h",
        "reshard.h",
        "trace.h",
        "value.h",
    ],
    implementation_deps = ["@rankmesh_libraries//:json"],
    visibility = ["//:internal"],
    deps = [
        "//control:base",
        "@libtorch",
    ],
)

rankmesh_library(
    name = "comm",
    srcs = [
        "group.cc",
        "group_calls.cc",
        "group_reshard.cc",
    ] + glob(["torch/*.cc"]),
    hdrs = ["group.h"] + glob(["torch/*.h"]),
    implementation_deps = ["//third_party/gloo:declarations"],
    local_defines = ["USE_C10D_GLOO"],
    visibility = ["//visibility:public"],
    deps = [
        ":types",
        "//comm/runtime",
        "//reshard",
    ],
)

# Operations made of a Group's own.
rankmesh_library(
    name = "composite",
    srcs = [
        "autograd.cc",
        "hierarchy.cc",
    ],
    hdrs = [
        "autograd.h",
        "hierarchy.h",
    ],
    visibility = ["//visibility:public"],
    deps = [":comm"],
)
