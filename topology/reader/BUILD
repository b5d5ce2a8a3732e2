load("//tools:rules.bzl", "rankmesh_library")

# Reads YAML or JSON text into a Spec. Its tables of keys also give the JSON Schema.
rankmesh_library(
    name = "reader",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    implementation_deps = ["@rankmesh_libraries//:json"],
    deps = [
        "//topology/presets",
        "//topology/spec",
        "@rankmesh_libraries//:yaml-cpp",
    ],
)
