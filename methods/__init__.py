"""One file for each method. Files that begin with an underscore are the harness around them."""
