"""The package's version, and the benchmark's."""

__version__ = "0.1.0"

BENCHMARK_VERSION = 1
"""Raised when a convention or a score's definition changes, so that old numbers no longer compare."""
