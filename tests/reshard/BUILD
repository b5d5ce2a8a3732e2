load("//tools:rules.bzl", "rankmesh_test")

rankmesh_test(
    name = "reshard_test",
    srcs = glob(["*_test.cc"]),
    deps = [
        "//reshard",
        "//testing",
        "//tests/support",
        "//tests/support:main",
    ],
)
