"""The manual's C++ examples, as they stand there. tests/integration/test_manual.py has the rest."""

load("//tools:rules.bzl", "rankmesh_test")

EXAMPLES = {
    "collectives_1": "docs/collectives.md",
    "readme_1": "README.md",
    "remote-calls_1": "docs/remote-calls.md",
    "remote-calls_2": "docs/remote-calls.md",
    "resharding_1": "docs/resharding.md",
    "spec_1": "docs/spec.md",
}

[
    genrule(
        name = name,
        srcs = ["//:" + page],
        outs = [name + ".h"],
        cmd = "awk '/^```/ { on = /cpp/ && ++n == %s; next } on' $< >$@" % name[-1],
    )
    for name, page in EXAMPLES.items()
]

rankmesh_test(
    name = "examples_test",
    srcs = ["examples_test.cc"],
    hdrs = [name + ".h" for name in EXAMPLES],
    deps = [
        "//:rankmesh",
        "//tests/support",
        "//tests/support:main",
    ],
)
