"""Making, listing and checking the committed data."""
