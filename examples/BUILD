load("//tools:rules.bzl", "COPTS", "TEST_COPTS", "rankmesh_test")

EXAMPLES = [
    "context_parallel_attention",
    "hello",
    "offload",
    "rollout",
    "train_transformer",
]

[
    cc_binary(
        name = example,
        srcs = [example + ".cc"],
        copts = COPTS + TEST_COPTS,
        deps = ["//:rankmesh"],
    )
    for example in EXAMPLES
]

# The examples check their own results.
[
    sh_test(
        name = example + "_test",
        size = "medium",
        srcs = ["//cli:rankmesh"],
        args = ["run $(location {0}.yaml) {1} -- $(location {0})".format(
            example,
            "--simulate-nodes" if example == "offload" else "",
        )],
        data = [
            example,
            example + ".yaml",
        ],
    )
    for example in EXAMPLES
]

filegroup(
    name = "examples",
    srcs = EXAMPLES + glob(["*.yaml"]),
)

rankmesh_test(
    name = "column_parallel_test",
    srcs = ["column_parallel_test.cc"],
    deps = [
        "//testing",
        "//tests/support:main",
    ],
)
