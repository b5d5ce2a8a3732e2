load("@libtorch//:config.bzl", "HAS_NCCL")
load("//tools:rules.bzl", "rankmesh_library")

# Simulated GPUs, which `./dev simgpu` preloads. docs/gpu-tests.md describes them.

package(default_testonly = True)

NEEDS_CUDA = [] if HAS_NCCL else ["//tools:never"]

# NVIDIA's headers name these functions and their parameters.
NVIDIAS_NAMES = [
    "notidy=readability-identifier-naming",
    "notidy=readability-inconsistent-declaration-parameter-name",
]

rankmesh_library(
    name = "headers",
    hdrs = glob(["cuda/*.h"]),
    target_compatible_with = NEEDS_CUDA,
    deps = [
        "@libtorch//:cuda_headers",
        "@rankmesh_libraries//:fmt",
        "@rankmesh_libraries//:json",
    ],
)

rankmesh_library(
    name = "cuda",
    srcs = glob(["cuda/*.cc"]),
    tags = NVIDIAS_NAMES,
    deps = [":headers"],
    alwayslink = True,
)

rankmesh_library(
    name = "nccl",
    srcs = glob(["nccl/*.cc"]),
    hdrs = glob(["nccl/*.h"]),
    tags = NVIDIAS_NAMES,
    deps = [":headers"],
    alwayslink = True,
)

# Apart from the others, since NVIDIA's headers declare these functions otherwise.
rankmesh_library(
    name = "not_simulated",
    srcs = ["not_simulated.cc"],
    tags = NVIDIAS_NAMES,
    deps = [":headers"],
    alwayslink = True,
)

rankmesh_library(
    name = "aten",
    srcs = glob(["aten/*.cc"]),
    hdrs = glob(["aten/*.h"]),
    copts = ["-O1"],
    deps = [
        ":headers",
        "@libtorch//:cuda",
    ],
    alwayslink = True,
)

cc_binary(
    name = "libsimgpu.so",
    linkopts = ["-ldl"],
    linkshared = True,
    deps = [
        ":cuda",
        ":nccl",
        ":not_simulated",
    ],
)

cc_binary(
    name = "libsimgpu_aten.so",
    linkshared = True,
    deps = [":aten"],
)
