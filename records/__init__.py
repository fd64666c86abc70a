"""Records: their types, scores and tracks, and reading, writing and checking them."""
