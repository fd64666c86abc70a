"""Users' files of pairs, templates and specs."""
