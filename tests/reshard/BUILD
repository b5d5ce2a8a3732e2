load("//tools:rules.bzl", "rankmesh_test")

rankmesh_test(
    name = "reshard_test",
    srcs = glob(["*_test.cc"]),
    deps = [
        "//reshard",
        "//tests/support",
        "//tests/support:main",
    ],
)
