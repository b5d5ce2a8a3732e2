"""The examples of docs/testing.md. examples/column_parallel_test.cc has those in C++."""

import pytest
from manual import example, runs

EXAMPLES = [f"python_{number}" for number in range(1, 5)]


@runs(*EXAMPLES)
@pytest.mark.parametrize("name", EXAMPLES)
def test_the_tests_pass(name):
    names = {}
    exec(example("testing", name), names)
    tests = [test for key, test in names.items() if key.startswith("test_")]
    assert tests
    for test in tests:
        test()
