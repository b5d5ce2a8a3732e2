load("//tools:rules.bzl", "rankmesh_test")

rankmesh_test(
    name = "advisor_test",
    srcs = glob(["*.cc"]),
    hdrs = ["examples.h"],
    data = ["//configs"],
    deps = [
        "//advisor",
        "//tests/support:main",
    ],
)
