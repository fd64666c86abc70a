"""Checks on the instrument itself."""
