load("//tools:rules.bzl", "rankmesh_library")

# A spec becomes a plan. No libtorch and no sockets.
rankmesh_library(
    name = "topology",
    srcs = glob(["**/*.cc"]),
    hdrs = glob(["**/*.h"]),
    implementation_deps = ["@rankmesh_libraries//:json"],
    visibility = ["//visibility:public"],
    deps = [
        "@rankmesh_libraries//:fmt",
        "@rankmesh_libraries//:yaml-cpp",
    ],
)
