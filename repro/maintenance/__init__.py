"""The maintainers' tools, which work on a checkout. They are not in the wheel."""
