"""A user's suite, in this process or on Dask."""
