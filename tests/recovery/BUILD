load("//tools:rules.bzl", "rankmesh_test")

# These tests mostly wait, for ranks that are frozen to count as such.
rankmesh_test(
    name = "recovery_test",
    size = "large",
    srcs = glob(["*_test.cc"]),
    shard_count = 4,
    deps = [
        "//testing:ranks",
        "//tests/support",
        "//tests/support:main",
    ],
)
