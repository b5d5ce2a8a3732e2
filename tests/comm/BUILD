load("//tools:rules.bzl", "rankmesh_test")

rankmesh_test(
    name = "comm_test",
    srcs = glob(["*_test.cc"]),
    deps = [
        "//cli:commands",
        "//comm/ops",
        "//tests/support",
        "//tests/support:main",
    ],
)
