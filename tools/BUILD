exports_files([
    "clang_tidy.sh",
    "count_tests.py",
])
