"""What a method says about a model, and reading that from users' files and from records."""
