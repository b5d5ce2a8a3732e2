load("//tools:rules.bzl", "COPTS", "rankmesh_library")

rankmesh_library(
    name = "programs",
    testonly = True,
    srcs = glob(
        ["*.cc"],
        exclude = ["calibrate_advisor.cc"],
    ),
    hdrs = glob(["*.h"]),
    copts = ["-Wno-deprecated-declarations"],
    local_defines = ["USE_C10D_GLOO"],
    tags = ["manual"],
    deps = [
        "//:mpi",
        "//testing:ranks",
        "//tests/support:counting_store",
        "//third_party/gloo:declarations",
        "@rankmesh_libraries//:json",
    ],
    alwayslink = True,
)

# The program that takes the measurements in C++. `./dev bench` builds and runs it.
cc_binary(
    name = "native",
    testonly = True,
    tags = ["manual"],
    deps = [":programs"],
)

# Fits the advisor's constants to a file of measured runs.
cc_binary(
    name = "calibrate_advisor",
    srcs = ["calibrate_advisor.cc"],
    copts = COPTS,
    deps = ["//advisor"],
)
