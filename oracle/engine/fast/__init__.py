"""The fast path: the arithmetic of the architectures that it knows, scheduled to repeat no work."""
