load("//tools:rules.bzl", "rankmesh_library")

BASE_MODULES = [
    "fork",
    "log",
    "thread",
    "watchdog",
    "work_queue",
]

BASE = [
    "deadline.h",
    "describe.h",
    "encoding.h",
    "errors.h",
    "failure.h",
    "hash.h",
] + [name + ".h" for name in BASE_MODULES]

# Errors, deadlines, encoding, threads, forks and the log.
rankmesh_library(
    name = "base",
    srcs = [name + ".cc" for name in BASE_MODULES],
    hdrs = BASE,
    implementation_deps = ["@rankmesh_libraries//:spdlog"],
    deps = [
        "//topology/base",
        "@rankmesh_libraries//:msgpack",
    ],
)

rankmesh_library(
    name = "store",
    srcs = ["store_client.cc"],
    hdrs = ["store_client.h"],
    deps = [
        ":base",
        "@libtorch",
    ],
)

# How ranks reach and question one another. No libtorch.
rankmesh_library(
    name = "endpoint",
    srcs = glob(
        ["*.cc"],
        exclude = [name + ".cc" for name in BASE_MODULES] + ["store_client.cc"],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = BASE + ["store_client.h"],
    ),
    deps = [
        ":base",
        "@rankmesh_libraries//:asio",
        "@rankmesh_libraries//:sodium",
    ],
)
