load("//tools:rules.bzl", "rankmesh_library")

# All three tools, for a GoogleTest.
rankmesh_library(
    name = "testing",
    testonly = True,
    hdrs = [
        "matchers.h",
        "mock_group.h",
    ],
    visibility = ["//visibility:public"],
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
    visibility = ["//visibility:public"],
    deps = ["//:rankmesh"],
)
