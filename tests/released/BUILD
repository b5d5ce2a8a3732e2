"""Programs that use only what the manual of spec version 1 shows. Mend the library, never these."""

load("//tools:rules.bzl", "COPTS", "TEST_COPTS", "rankmesh_test")

cc_binary(
    name = "job",
    testonly = True,
    srcs = ["job.cc"],
    copts = COPTS + TEST_COPTS,
    deps = [
        "//:rankmesh",
        "//tests/support:main",
    ],
)

sh_test(
    name = "job_test",
    size = "medium",
    srcs = ["//cli:rankmesh"],
    args = ["run $(location job.yaml) --set mesh.tp=2 -- $(location job)"],
    data = [
        "job",
        "job.yaml",
    ],
)

rankmesh_test(
    name = "plans_test",
    srcs = ["plans_test.cc"],
    data = ["every_key.yaml"],
    deps = [
        "//tests/support:main",
        "//topology",
    ],
)

# examples/column_parallel_test.cc has the manual's programs for //testing.
rankmesh_test(
    name = "ranks_test",
    srcs = ["ranks_test.cc"],
    deps = [
        "//testing:ranks",
        "//tests/support:main",
    ],
)
