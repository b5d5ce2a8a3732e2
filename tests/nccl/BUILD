load("@libtorch//:config.bzl", "HAS_NCCL", "VERSION")
load("//tools:rules.bzl", "rankmesh_library", "rankmesh_test")

# Without a GPU, every test here is skipped.

rankmesh_test(
    name = "contract_test",
    size = "large",
    srcs = ["contract_main.cc"],
    deps = ["//tests/contract:launched"],
)

rankmesh_test(
    name = "nccl_test",
    size = "large",
    srcs = [
        "faults_test.cc",
        "lifecycle_test.cc",
    ] + (["cuda_test.cc"] if HAS_NCCL else []),
    local_defines = ["USE_C10D_NCCL"],
    deps = [
        ":gpu",
        "//tests/support:main",
        "@libtorch//:cuda",
    ],
)

rankmesh_library(
    name = "gpu",
    testonly = True,
    hdrs = ["gpu.h"],
    deps = ["//tests/support"],
)

genrule(
    name = "bundle",
    testonly = True,
    srcs = [
        "run.sh",
        ":contract_test",
        ":nccl_test",
        "//cli:rankmesh",
        "//configs:tp2_pp2.yaml",
        "//examples",
        "//tools:count_tests.py",
    ],
    outs = ["rankmesh-gpu-tests.tar.gz"],
    cmd = "$(location bundle.sh) $@ {} $(SRCS)".format(VERSION),
    tags = ["manual"],
    tools = ["bundle.sh"],
)
