load("//tools:rules.bzl", "rankmesh_test")

# These tests mostly wait, for ranks that are frozen to count as such.
rankmesh_test(
    name = "control_test",
    srcs = glob(["*_test.cc"]),
    hdrs = ["endpoints.h"],
    shard_count = 3,
    deps = [
        "//comm/runtime/verdict",
        "//tests/support:main",
    ],
)
