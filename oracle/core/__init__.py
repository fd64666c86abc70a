"""Effects, sites that are finer than a track's, and the names of models."""
