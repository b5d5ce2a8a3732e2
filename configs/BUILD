filegroup(
    name = "configs",
    srcs = glob(["**/*.yaml"]),
    visibility = ["//tests:__subpackages__"],
)

exports_files(["tp2_pp2.yaml"])
