load("//tools:rules.bzl", "TEST_COPTS")

# tests/integration/test_mpi.py starts these with mpirun.
[
    cc_binary(
        name = name,
        testonly = True,
        srcs = [name + "_main.cc"],
        copts = TEST_COPTS,
        tags = ["manual"],
        deps = ["//:mpi"] + deps,
    )
    for name, deps in {
        "cases": ["//tests/support"],
        "contract": ["//tests/contract:launched"],
    }.items()
]
