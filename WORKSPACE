workspace(name = "rankmesh")

load("//third_party:dependencies.bzl", "rankmesh_dependencies")

rankmesh_dependencies()

# With this and the override in .bazelrc, Bazel downloads nothing.
local_repository(
    name = "rules_cc",
    path = "third_party/rules_cc",
)
