load("//tools:rules.bzl", "rankmesh_library")

genrule(
    name = "write_gpu_files",
    srcs = glob(["gpus/*.yaml"]),
    outs = ["gpu_files.inc"],
    cmd = """for file in $(SRCS); do
      printf '{"%s", R"yaml(%s)yaml"},\\n' "$$(basename $$file .yaml)" "$$(cat $$file)"
    done >$@""",
)

# "rankmesh/gpu_files.inc", which CMake writes too.
cc_library(
    name = "gpu_files",
    hdrs = ["gpu_files.inc"],
    include_prefix = "rankmesh",
)

# Predicts the memory and the step time of a model's layouts, and ranks them. It needs no libtorch.
rankmesh_library(
    name = "advisor",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    implementation_deps = [":gpu_files"],
    deps = [
        "//topology",
        "@rankmesh_libraries//:json",
    ],
)
