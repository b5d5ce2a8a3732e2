filegroup(
    name = "configs",
    srcs = glob([
        "**/*.yaml",
        "models/*.json",
    ]),
    visibility = ["//tests:__subpackages__"],
)
