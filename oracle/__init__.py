"""Exact patching effects: the engine that measures them, their storage, and scoring against them."""
