load("//tools:rules.bzl", "rankmesh_library")

package(default_visibility = ["//:internal"])

THREADS = [
    "serial_queue",
    "thread",
    "watchdog",
    "worker_pool",
]

STORE = [
    "store_client",
    "torch_store",
]

BASE = [
    "deadline.h",
    "describe.h",
    "errors.h",
    "failure.h",
    "hash.h",
] + [name + ".h" for name in THREADS]

# Errors, deadlines and threads.
rankmesh_library(
    name = "base",
    srcs = [name + ".cc" for name in THREADS],
    hdrs = BASE,
    deps = ["//topology"],
)

rankmesh_library(
    name = "store",
    srcs = [name + ".cc" for name in STORE],
    hdrs = [name + ".h" for name in STORE],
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
        exclude = [name + ".cc" for name in THREADS + STORE],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = BASE + [name + ".h" for name in STORE],
    ),
    deps = [
        ":base",
        "@rankmesh_libraries//:asio",
        "@rankmesh_libraries//:msgpack",
        "@rankmesh_libraries//:sodium",
    ],
)
