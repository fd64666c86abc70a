"""Small models whose mechanism is known, since they are trained to follow a formula."""
