"""The examples of docs/testing.md. examples/column_parallel_test.cc has those in C++."""

import pytest
from manual import example, runs


@runs("python_1", "python_2")
@pytest.mark.parametrize("name", ["python_1", "python_2"])
def test_the_tests_pass(name):
    names = {}
    exec(example("testing", name), names)
    tests = [test for key, test in names.items() if key.startswith("test_")]
    assert tests
    for test in tests:
        test()
