"""The examples of docs/building.md."""

ELSEWHERE = {
    "apt-get install": ".ci/run",
    "pip install": "tests/install/test_pip.py",
    "./dev wheels": "tests/install/test_pip.py",
    "cmake -B": "tests/install/test_cpp.py",
    "cmake_1": "tests/install/test_cpp.py",
    "starlark_1": "tests/install/test_cpp.py",
    "bazel build": ".ci/run",
}
