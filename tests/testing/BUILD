load("//tools:rules.bzl", "rankmesh_test")

rankmesh_test(
    name = "testing_test",
    srcs = glob(["*_test.cc"]),
    deps = [
        "//testing",
        "//tests/support:main",
    ],
)
