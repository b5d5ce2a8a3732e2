load("//tools:rules.bzl", "COPTS", "TEST_COPTS")

EXAMPLES = [
    "context_parallel_attention",
    "hello",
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
        args = ["run $(location {0}.yaml) -- $(location {0})".format(example)],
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
    visibility = ["//tests/nccl:__pkg__"],
)
