"""Sites, the graph of edges, effects and the names of models."""
