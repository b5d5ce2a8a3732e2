load("//tools:rules.bzl", "TEST_COPTS", "rankmesh_library")

package(
    default_testonly = True,
    default_visibility = [
        "//bench:__pkg__",
        "//examples:__pkg__",
        "//tests:__subpackages__",
    ],
)

rankmesh_library(
    name = "main",
    srcs = ["main.cc"],
    hdrs = ["matchers.h"],
    copts = TEST_COPTS,
    deps = ["@rankmesh_libraries//:gmock"],
)

rankmesh_library(
    name = "support",
    srcs = [
        "ranks.cc",
        "tensors.cc",
    ],
    hdrs = [
        "layouts.h",
        "matchers.h",
        "ranks.h",
        "tensors.h",
    ],
    copts = TEST_COPTS,
    linkopts = ["-lrt"],
    deps = [
        "//:rankmesh",
        "@rankmesh_libraries//:gmock",
    ],
)

rankmesh_library(
    name = "counting_store",
    hdrs = ["counting_store.h"],
    deps = ["@libtorch"],
)
