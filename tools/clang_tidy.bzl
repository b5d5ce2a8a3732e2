"""Runs clang-tidy on each translation unit as a build action, so that Bazel caches the result.

A target's tag `notidy=CHECK` leaves that check out.
"""

load("@bazel_tools//tools/cpp:toolchain_utils.bzl", "find_cpp_toolchain")

def _flags(ctx, context):
    toolchain = find_cpp_toolchain(ctx)
    flags = ["-std=c++20", "-nostdlibinc"] + ctx.rule.attr.copts + ["-Wno-unknown-warning-option"]
    flags += ["-D" + name for name in context.defines.to_list() + ctx.rule.attr.local_defines]
    flags += ["-I" + path for path in context.includes.to_list()]
    flags += ["-iquote" + path for path in context.quote_includes.to_list()]
    flags += ["-isystem" + path for path in context.system_includes.to_list()]

    # GCC's standard library, but clang's own intrinsics, which are in the folders named for GCC.
    for path in toolchain.built_in_include_directories:
        if "/c++" in path or "/lib/gcc/" not in path or "sysroot" in path:
            flags.append(("-isystem" if "/c++" in path else "-idirafter") + path)
    return flags

def _clang_tidy_impl(target, ctx):
    if CcInfo not in target or not hasattr(ctx.rule.attr, "srcs"):
        return []
    hidden = [dep[CcInfo].compilation_context for dep in getattr(ctx.rule.attr, "implementation_deps", [])]
    context = cc_common.merge_compilation_contexts(
        compilation_contexts = [target[CcInfo].compilation_context] + hidden,
    )
    left_out = ["-" + tag.removeprefix("notidy=") for tag in ctx.rule.attr.tags if tag.startswith("notidy=")]
    stamps = []
    for source in ctx.rule.files.srcs:
        stamp = ctx.actions.declare_file("{}.{}.tidy".format(ctx.label.name, source.basename))
        ctx.actions.run(
            executable = ctx.file._runner,
            arguments = [stamp.path, ctx.var["clang_tidy"], source.path, ",".join(left_out)] + _flags(ctx, context),
            inputs = depset([source, ctx.file._config], transitive = [context.headers]),
            outputs = [stamp],
            mnemonic = "ClangTidy",
        )
        stamps.append(stamp)
    return [OutputGroupInfo(clang_tidy = depset(stamps))]

clang_tidy = aspect(
    implementation = _clang_tidy_impl,
    attrs = {
        "_cc_toolchain": attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain"),
        "_config": attr.label(default = "//:.clang-tidy", allow_single_file = True),
        "_runner": attr.label(default = ":clang_tidy.sh", allow_single_file = True),
    },
    toolchains = ["@bazel_tools//tools/cpp:toolchain_type"],
)
