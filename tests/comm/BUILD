load("//tools:rules.bzl", "rankmesh_test")

rankmesh_test(
    name = "comm_test",
    srcs = glob(["*_test.cc"]),
    deps = [
        "//cli:check",
        "//cli:run",
        "//comm/ops",
        "//comm/rpc",
        "//tests/support",
        "//tests/support:main",
    ],
)
