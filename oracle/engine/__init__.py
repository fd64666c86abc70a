"""Models, and a patcher for each track, which batches interventions and runs them on one of two paths."""
