load("//tools:rules.bzl", "rankmesh_test")

# These tests mostly wait, for ranks that are frozen to count as such.
rankmesh_test(
    name = "recovery_test",
    size = "large",
    srcs = glob(
        ["*_test.cc"],
        exclude = ["large_job_test.cc"],
    ),
    shard_count = 4,
    deps = [
        "//testing:ranks",
        "//tests/support",
        "//tests/support:main",
    ],
)

# Beside other tests, hundreds of ranks in one process answer so slowly that some count as frozen.
rankmesh_test(
    name = "large_job_test",
    srcs = ["large_job_test.cc"],
    tags = ["exclusive"],
    deps = [
        "//tests/support",
        "//tests/support:main",
    ],
)
