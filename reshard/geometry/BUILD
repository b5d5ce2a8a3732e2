load("//tools:rules.bzl", "rankmesh_library")

# Boxes, and who sends which. No tensors and no transport.
rankmesh_library(
    name = "geometry",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "@libtorch",
        "@rankmesh_libraries//:fmt",
    ],
)
