exports_files([".clang-tidy"])

cc_library(
    name = "rankmesh",
    visibility = ["//visibility:public"],
    deps = [
        "//comm:composite",
        "//groups",
    ],
)

# Who may use the insides of comm/. topology/ is not among them, so dependencies point one way.
package_group(
    name = "internal",
    packages = [
        "//cli",
        "//comm/...",
        "//groups/...",
        "//bench/...", "//python/...", "//testing/...", "//tests/...",
    ],
)
