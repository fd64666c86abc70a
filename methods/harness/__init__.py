"""Defining, finding and running a method, and the `Subject` that it is given."""
