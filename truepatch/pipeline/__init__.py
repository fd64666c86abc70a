"""A run from end to end: what it is asked, where its files are, and its stages."""
