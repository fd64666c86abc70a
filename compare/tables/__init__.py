"""Rows as tables, in every format."""
