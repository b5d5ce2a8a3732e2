load("//tools:rules.bzl", "TEST_COPTS", "rankmesh_library", "rankmesh_test")

package(
    default_testonly = True,
    default_visibility = ["//tests:__subpackages__"],
)

rankmesh_library(
    name = "suite",
    srcs = glob(["*_test.cc"]),
    hdrs = ["contract.h"],
    copts = TEST_COPTS,
    deps = [
        "//tests/support",
        "@rankmesh_libraries//:json",
    ],
    alwayslink = True,
)

rankmesh_library(
    name = "launched",
    srcs = ["launched.cc"],
    hdrs = ["launched.h"],
    copts = TEST_COPTS,
    deps = [
        ":suite",
        "//cli:run",
    ],
)

rankmesh_test(
    name = "gloo_test",
    srcs = ["gloo_main.cc"],
    deps = [":launched"],
)

rankmesh_test(
    name = "shm_test",
    srcs = ["shm_main.cc"],
    deps = [":launched"],
)

rankmesh_test(
    name = "nodes_test",
    srcs = ["nodes_main.cc"],
    deps = [":launched"],
)

rankmesh_test(
    name = "in_process_test",
    srcs = ["in_process_main.cc"],
    deps = [
        ":suite",
        "//testing",
        "//tests/support:main",
    ],
)
