"""Records: their schema, and reading, writing and validating them. docs/records.md has the format."""
