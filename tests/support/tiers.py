"""Which cases of a slow test are left to `make test-exhaustive`."""

import pytest


def first_only(first, *others):
    """Return a test's cases, of which `make test-slow` runs the first."""
    return [first, *(pytest.param(case, marks=pytest.mark.exhaustive) for case in others)]
