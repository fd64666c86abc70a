"""Prompt pairs: the built-in generators, users' files, tokenising and alignment."""
