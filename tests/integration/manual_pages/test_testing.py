"""The examples of docs/testing.md."""


def python_1(run):
    run()["test_gather"]()
