"""The public verbs, in groups. Each returns what its command prints with --json."""
