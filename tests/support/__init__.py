"""Real servers, processes and browsers for the tests.

Plain modules with no pytest in them, so that scripts and benchmarks can use them too.
"""
