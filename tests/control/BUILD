load("//tools:rules.bzl", "rankmesh_test")

rankmesh_test(
    name = "control_test",
    srcs = glob(["*_test.cc"]),
    hdrs = ["endpoints.h"],
    deps = [
        "//comm/runtime/verdict",
        "//tests/support:main",
    ],
)
