load("//tools:rules.bzl", "rankmesh_library")

# The options, errors and values that appear in the public interface.
rankmesh_library(
    name = "types",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    implementation_deps = ["@rankmesh_libraries//:json"],
    deps = [
        "//control:base",
        "//topology",
        "@libtorch",
    ],
)
