load("//tools:rules.bzl", "rankmesh_library")

package(default_visibility = ["//:internal"])

rankmesh_library(
    name = "threads",
    srcs = [
        "lane.cc",
        "thread.cc",
        "watchdog.cc",
        "worker_pool.cc",
    ],
    hdrs = [
        "lane.h",
        "thread.h",
        "watchdog.h",
        "worker_pool.h",
    ],
    deps = ["//topology"],
)

# What ranks do through the store.
rankmesh_library(
    name = "control",
    srcs = [
        "lazy_communicator.cc",
        "mailbox.cc",
        "store_client.cc",
        "torch_store.cc",
    ],
    hdrs = [
        "lazy_communicator.h",
        "mailbox.h",
        "store_client.h",
        "torch_store.h",
    ],
    deps = [
        ":threads",
        "//comm/core",
    ],
)
