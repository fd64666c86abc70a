"""The hooks path: one full pass through TransformerLens for each intervention, on any model that it loads."""
