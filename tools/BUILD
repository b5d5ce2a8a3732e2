exports_files(["clang_tidy.sh"])

# For `target_compatible_with`. Bazel's own, @platforms//:incompatible, would mean a download.
constraint_setting(name = "satisfiable")

constraint_value(
    name = "never",
    constraint_setting = ":satisfiable",
    visibility = ["//visibility:public"],
)
