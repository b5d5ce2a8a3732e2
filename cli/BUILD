load("//tools:rules.bzl", "COPTS", "UNOPTIMIZED", "rankmesh_library")

# Starting ranks, here or through a launcher.
rankmesh_library(
    name = "run",
    srcs = [
        "child.cc",
        "launch_command.cc",
        "run_command.cc",
        "segments.cc",
        "signal_pipe.cc",
        "supervisor.cc",
    ],
    hdrs = [
        "child.h",
        "launch_command.h",
        "run_command.h",
        "signal_pipe.h",
        "supervisor.h",
    ],
    copts = UNOPTIMIZED,
    deps = [
        ":plan",
        "//groups",
    ],
)

# Explaining specs. This part needs no libtorch.
rankmesh_library(
    name = "plan",
    srcs = [
        "megatron_args.cc",
        "output_file.cc",
        "plan_command.cc",
        "plan_page.cc",
        "schema.cc",
        "table.cc",
    ],
    hdrs = [
        "output_file.h",
        "plan_command.h",
        "plan_page.h",
        "plan_page_template.h",
        "schema.h",
        "table.h",
    ],
    copts = ["-O1"],
    deps = [
        "//topology",
        "@rankmesh_libraries//:json",
    ],
)

# Ranking layouts and estimating runs. This part needs no libtorch either.
rankmesh_library(
    name = "advise",
    srcs = [
        "advice_page.cc",
        "advise_command.cc",
        "advisor_options.cc",
        "estimate_command.cc",
        "estimate_text.cc",
        "plan_model.cc",
    ],
    hdrs = [
        "advice_page.h",
        "advice_page_template.h",
        "advise_command.h",
        "advisor_options.h",
        "estimate_command.h",
        "estimate_text.h",
        "plan_model.h",
    ],
    copts = UNOPTIMIZED,
    deps = [
        ":plan",
        "//advisor",
        "//cli/import",
    ],
)

# Verifying and timing the groups of a job.
rankmesh_library(
    name = "check",
    srcs = [
        "check_command.cc",
        "check_report.cc",
        "measure.cc",
        "pairings.cc",
        "verify.cc",
    ],
    hdrs = [
        "check_command.h",
        "check_report.h",
        "measure.h",
        "pairings.h",
        "verify.h",
    ],
    copts = UNOPTIMIZED,
    deps = [
        ":plan",
        "//groups",
    ],
)

# Asking a job, live or from its dumps.
rankmesh_library(
    name = "status",
    srcs = ["status_command.cc"] + glob(["trace_*.cc"]),
    hdrs = ["status_command.h"] + glob(["trace_*.h"]),
    copts = ["-O1"],
    deps = [
        ":plan",
        "//groups",
    ],
)

genrule(
    name = "write_version",
    srcs = ["//:pyproject.toml"],
    outs = ["version.h"],
    cmd = """sed -n 's/^version = "\\([0-9.]*[0-9]\\).*/#define RANKMESH_VERSION "\\1"/p' $< >$@""",
)

# "rankmesh/version.h", which CMake writes too.
cc_library(
    name = "version",
    hdrs = ["version.h"],
    include_prefix = "rankmesh",
)

cc_binary(
    name = "rankmesh",
    srcs = ["main.cc"],
    copts = COPTS + UNOPTIMIZED,
    visibility = ["//visibility:public"],
    deps = [
        ":advise",
        ":check",
        ":plan",
        ":run",
        ":status",
        ":version",
        "//cli/import",
        "@libtorch",
        "@rankmesh_libraries//:cli11",
    ] + select({
        "//:with_mpi": ["//:mpi"],
        "//conditions:default": [],
    }),
)
