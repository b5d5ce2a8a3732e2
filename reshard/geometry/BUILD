load("//tools:rules.bzl", "rankmesh_library")

# Works out which member sends which box of a tensor. It uses no tensors, and does not communicate.
rankmesh_library(
    name = "geometry",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "@libtorch",
        "@rankmesh_libraries//:fmt",
    ],
)
