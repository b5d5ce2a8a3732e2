load("//tools:rules.bzl", "rankmesh_library")

# Converts another program's flags or config file to a spec. It uses nothing else in cli/.
rankmesh_library(
    name = "import",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    copts = ["-O1"],
    deps = [
        "//topology",
        "@rankmesh_libraries//:toml",
    ],
)
