load("//tools:rules.bzl", "rankmesh_library")

# A plan becomes live groups.
rankmesh_library(
    name = "groups",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    copts = ["-O1"],  # start-up code, which waits on the network
    deps = [
        "//comm",
        "//groups/bootstrap",
        "//groups/recovery",
        "//groups/status",
    ],
)
