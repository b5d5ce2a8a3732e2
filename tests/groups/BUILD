load("//tools:rules.bzl", "rankmesh_test")

# These tests mostly wait, on timeouts and on one another's processes.
rankmesh_test(
    name = "groups_test",
    srcs = glob(["*_test.cc"]),
    shard_count = 2,
    deps = [
        "//tests/support",
        "//tests/support:main",
    ],
)
