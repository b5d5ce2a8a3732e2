"""The benchmark suites, which run.py selects by name.

Each public function in these modules is a suite. It runs the programs that measure, and yields
their results as the rows that rows.py defines. docs/performance.md describes each workload.
"""
