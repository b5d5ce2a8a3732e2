load("@libtorch//:config.bzl", "HAS_NCCL", "PYTHON", "VERSION")
load("//tools:rules.bzl", "rankmesh_library")

# A libtorch without Python cannot have the package.
NEEDS_PYTHON = [] if PYTHON else ["//tools:never"]

rankmesh_library(
    name = "stack",
    srcs = ["stack/python_stack.cc"],
    hdrs = ["stack/python_stack.h"],
    copts = ["-O1"],
    target_compatible_with = NEEDS_PYTHON,
    deps = [
        "//groups/status",
        "@libtorch//:python",
    ],
)

rankmesh_library(
    name = "binding",
    srcs = glob(["native/*.cc"]),
    hdrs = glob(["native/*.h"]),
    copts = [
        "-fvisibility=hidden",
        "-Wno-deprecated-declarations",
    ],
    local_defines = ["USE_C10D_NCCL"] if HAS_NCCL else [],
    target_compatible_with = NEEDS_PYTHON,
    deps = [
        ":stack",
        "//advisor",
        "//comm/backends/common",
        "//comm/backends/nccl",
        "//testing:ranks",
        "@libtorch//:cuda",
        "@libtorch//:python",
    ],
    alwayslink = True,
)

cc_binary(
    name = "_native.so",
    # This makes its calls to its own functions direct, and so a little faster.
    linkopts = ["-Wl,-Bsymbolic-functions"],
    linkshared = True,
    deps = [":binding"] + select({
        "//:with_mpi": ["//:mpi"],
        "//conditions:default": [],
    }),
)

SOURCES = [
    "rankmesh_enable.py",
    "rankmesh_vllm.py",
] + glob(
    ["rankmesh/**"],
    exclude = ["**/__pycache__/**"],
)

# Without a sandbox, a module that was renamed or deleted would otherwise stay in the folder.
COPY = "find $(RULEDIR)/site -type f -delete && " + " && ".join(["cp $(location {0}) $(RULEDIR)/site/{0}".format(source) for source in SOURCES])

# torch and vLLM find the package through these entry points, which pyproject.toml gives the wheel.
ENTRY_POINT = "printf '[torch.backends]\\nrankmesh = rankmesh_enable:on_torch_import\\n[vllm.general_plugins]\\nrankmesh = rankmesh_vllm:register\\n' >rankmesh.dist-info/entry_points.txt && echo 'Name: rankmesh' >rankmesh.dist-info/METADATA"

# A folder for PYTHONPATH, laid out as the wheel is.
genrule(
    name = "package",
    srcs = SOURCES + [":_native.so"],
    outs = ["site/" + source for source in SOURCES] + [
        "site/rankmesh/_native.so",
        "site/rankmesh/torch_version.txt",
        "site/rankmesh.dist-info/METADATA",
        "site/rankmesh.dist-info/entry_points.txt",
        "site/interpreter",
    ],
    cmd = COPY + " && cp $(location :_native.so) $(RULEDIR)/site/rankmesh && cd $(RULEDIR)/site && echo {} >rankmesh/torch_version.txt && echo '{}' >interpreter && ".format(VERSION, PYTHON) + ENTRY_POINT,
)
