"""Making, listing and checking the committed data, and the tables that the manual has of it."""
