filegroup(
    name = "data",
    srcs = glob(["*.jsonl"]),
    visibility = ["//tests:__subpackages__"],
)
