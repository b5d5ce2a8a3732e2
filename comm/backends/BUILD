load("@libtorch//:config.bzl", "HAS_NCCL")
load("//tools:rules.bzl", "rankmesh_library")

package(default_visibility = ["//:internal"])

rankmesh_library(
    name = "issue",
    hdrs = ["issue.h"],
    deps = ["//comm/core"],
)

rankmesh_library(
    name = "direct_collective",
    srcs = ["direct_collective.cc"],
    hdrs = ["direct_collective.h"],
    deps = ["//comm/core"],
)

rankmesh_library(
    name = "gloo",
    srcs = [
        "gloo.cc",
        "gloo_work.cc",
    ],
    hdrs = [
        "gloo.h",
        "gloo_work.h",
    ],
    implementation_deps = [
        ":direct_collective",
        ":issue",
        "//third_party/gloo:declarations",
    ],
    local_defines = ["USE_C10D_GLOO"],
    deps = ["//comm/control"],
)

rankmesh_library(
    name = "nccl",
    srcs = glob(["nccl*.cc"]) if HAS_NCCL else ["no_nccl.cc"],
    hdrs = glob(["nccl*.h"]),
    implementation_deps = [
        ":issue",
        "@libtorch//:cuda",
    ],
    local_defines = ["USE_C10D_NCCL"],
    deps = ["//comm/control"],
)

rankmesh_library(
    name = "mpi_declaration",
    hdrs = ["mpi.h"],
    deps = ["//comm/control"],
)

# "manual" keeps `//...` from needing MPI.
rankmesh_library(
    name = "mpi",
    srcs = [
        "mpi.cc",
        "mpi_requests.cc",
        "mpi_work.cc",
    ],
    hdrs = [
        "mpi_requests.h",
        "mpi_work.h",
    ],
    tags = ["manual"],
    visibility = ["//:__pkg__"],
    deps = [
        ":direct_collective",
        ":mpi_declaration",
        "@rankmesh_mpi",
    ],
    alwayslink = True,
)
