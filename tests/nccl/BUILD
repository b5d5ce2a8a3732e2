load("@libtorch//:config.bzl", "HAS_NCCL")
load("//tools:rules.bzl", "rankmesh_library", "rankmesh_test")

# These need a libtorch with CUDA. Without a GPU, real or simulated, they are skipped.
NEEDS_CUDA = [] if HAS_NCCL else ["//tools:never"]

rankmesh_test(
    name = "contract_test",
    size = "large",
    srcs = ["contract_main.cc"],
    env = {"RANKMESH_IPC": "0"},
    deps = [
        ":gpu",
        "//tests/contract:launched",
    ],
)

# The same suite on ranks that share GPUs: first one GPU, and then two.
[
    rankmesh_test(
        name = name,
        size = "large",
        srcs = ["contract_main.cc"],
        env = {"CUDA_VISIBLE_DEVICES": gpus},
        deps = [
            ":gpu",
            "//tests/contract:launched",
        ],
    )
    for name, gpus in [
        ("ipc_contract_test", "0"),
        ("ipc_and_nccl_contract_test", "0,1"),
    ]
]

rankmesh_test(
    name = "nccl_test",
    size = "large",
    srcs = [
        "cuda_test.cc",
        "faults_test.cc",
        "ipc_test.cc",
        "lifecycle_test.cc",
    ],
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
    target_compatible_with = NEEDS_CUDA,
    deps = ["//tests/support"],
)
