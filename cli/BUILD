load("//tools:rules.bzl", "COPTS", "rankmesh_library")

package(default_visibility = ["//tests:__subpackages__"])

rankmesh_library(
    name = "run",
    srcs = [
        "child.cc",
        "run_command.cc",
        "supervisor.cc",
    ],
    hdrs = [
        "child.h",
        "run_command.h",
        "supervisor.h",
    ],
    deps = ["//groups"],
)

rankmesh_library(
    name = "commands",
    srcs = [
        "check_command.cc",
        "plan_command.cc",
        "table.cc",
        "verify.cc",
    ],
    hdrs = [
        "check_command.h",
        "plan_command.h",
        "table.h",
        "verify.h",
    ],
    copts = ["-O1"],
    deps = ["//groups"],
)

cc_binary(
    name = "rankmesh",
    srcs = ["main.cc"],
    copts = COPTS + ["-O1"],
    visibility = ["//visibility:public"],
    deps = [
        ":commands",
        ":run",
        "@rankmesh_libraries//:cli11",
    ],
)
