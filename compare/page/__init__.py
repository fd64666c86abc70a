"""One HTML page that needs no other file and no network. Its script puts all data in as text."""
