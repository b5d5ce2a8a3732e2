"""The manual's C++ examples, as they stand there. tests/integration/manual.py describes the rest."""

load("//tools:rules.bzl", "rankmesh_test")

TESTS = glob(["*_test.cc"])

PAGES = [test.removesuffix("_test.cc") for test in TESTS]

# PAGE_N.h is the page's Nth C++ example, or an #error if the page has fewer.
HEADERS = {page: ["%s_%d.h" % (page, n) for n in range(1, 21)] for page in PAGES}

[
    genrule(
        name = page + "_examples",
        srcs = ["//:README.md" if page == "readme" else "//:docs/%s.md" % page.replace("_", "-")],
        outs = HEADERS[page],
        cmd = """
            n=0
            for out in $(OUTS); do
              awk -v wanted=$$((++n)) '
                /^```/ { on = /^```cpp$$/ && ++seen == wanted; next }
                on
                END { if (seen < wanted) print "#error The page has no such example." }
              ' $< >$$out
            done
        """,
    )
    for page in PAGES
]

rankmesh_test(
    name = "examples_test",
    srcs = TESTS,
    hdrs = ["fixture.h"] + [header for page in PAGES for header in HEADERS[page]],
    deps = [
        "//:rankmesh",
        "//tests/support",
        "//tests/support:main",
    ],
)
