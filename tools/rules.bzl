"""The project's conventions for C++ targets."""

load(":layers.bzl", "layers_above")

# GCC takes the inside of many a std::optional for uninitialized.
COPTS = ["-Wall", "-Wextra", "-Wno-maybe-uninitialized", "-Wno-missing-field-initializers", "-Wno-subobject-linkage"]

# For code that mostly waits. It builds in half the time.
UNOPTIMIZED = ["-O0", "-U_FORTIFY_SOURCE"]

# Tests call c10d by the names that every supported libtorch has, and 2.14 deprecates some.
TEST_COPTS = UNOPTIMIZED + ["-Wno-deprecated-declarations"]

def _one_unit_impl(ctx):
    unit = ctx.actions.declare_file(ctx.label.name + ".cc")
    ctx.actions.write(unit, "".join(['#include "%s/%s"  // NOLINT\n' % (src.owner.package, src.owner.name) for src in ctx.files.srcs]))
    return DefaultInfo(files = depset([unit]))

_one_unit = rule(implementation = _one_unit_impl, attrs = {"srcs": attr.label_list(allow_files = True)})

def rankmesh_library(name, srcs = [], copts = [], visibility = None, **kwargs):
    """A cc_library whose headers are included as "rankmesh/PACKAGE/FILE".

    Its sources compile as one unit, since parsing libtorch's headers is most of the cost of each.
    So two of them cannot use one name for different things, even in anonymous namespaces.

    Args:
      name: the target's name.
      srcs: the .cc files.
      copts: options beside the project's own.
      visibility: by default, the layers above this package. See layers.bzl.
      **kwargs: passed to cc_library.
    """
    if len(srcs) > 1:
        _one_unit(name = name + "_unit", srcs = srcs, testonly = kwargs.get("testonly"))
    native.cc_library(
        name = name,
        srcs = [name + "_unit"] if len(srcs) > 1 else srcs,
        textual_hdrs = srcs if len(srcs) > 1 else [],
        copts = COPTS + copts,
        include_prefix = "rankmesh/" + native.package_name(),
        visibility = visibility or layers_above(native.package_name()),
        **kwargs
    )

def rankmesh_test(name, srcs, deps, size = "medium", hdrs = [], local_defines = [], **kwargs):
    """A GoogleTest program. Its main() comes from `srcs` or `deps`."""
    rankmesh_library(
        name = name + "_cases",
        testonly = True,
        srcs = srcs,
        hdrs = hdrs,
        copts = TEST_COPTS,
        deps = deps + ["@rankmesh_libraries//:gmock"],
        local_defines = local_defines,
        alwayslink = True,
    )
    native.cc_test(name = name, size = size, deps = [name + "_cases"], **kwargs)
