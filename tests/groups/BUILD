load("//tools:rules.bzl", "rankmesh_test")

# These tests mostly wait, on timeouts and on one another's processes.
rankmesh_test(
    name = "groups_test",
    size = "large",
    srcs = glob(["*_test.cc"]),
    shard_count = 4,
    deps = [
        "//testing:ranks",
        "//tests/support",
        "//tests/support:counting_store",
        "//tests/support:main",
    ],
)
