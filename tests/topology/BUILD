load("//tools:rules.bzl", "rankmesh_library", "rankmesh_test")

rankmesh_library(
    name = "tables",
    testonly = True,
    hdrs = ["tables.h"],
    deps = [
        "//tests/support:main",
        "//topology",
        "@rankmesh_libraries//:json",
    ],
)

rankmesh_test(
    name = "topology_test",
    srcs = [
        "axes_test.cc",
        "megatron_test.cc",
        "meshes_test.cc",
        "pack_test.cc",
        "placement_test.cc",
        "properties_test.cc",
        "spec_test.cc",
    ],
    data = [
        "//configs",
        "//tests/data",
    ],
    deps = [":tables"],
)

rankmesh_test(
    name = "cost_test",
    srcs = ["cost_test.cc"],
    deps = [":tables"],
)
