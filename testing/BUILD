load("//tools:rules.bzl", "rankmesh_library")

package(default_visibility = ["//visibility:public"])

# All three tools, for a GoogleTest.
rankmesh_library(
    name = "testing",
    testonly = True,
    hdrs = [
        "matchers.h",
        "mock_group.h",
    ],
    deps = [
        ":ranks",
        "@rankmesh_libraries//:gmock",
    ],
)

# In-process ranks and the fake rank, which need no test framework.
rankmesh_library(
    name = "ranks",
    srcs = glob(["*.cc"]),
    hdrs = glob(
        ["*.h"],
        exclude = [
            "matchers.h",
            "mock_group.h",
        ],
    ),
    copts = ["-O1"],
    deps = ["//:rankmesh"],
)
