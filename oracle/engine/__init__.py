"""Exact interventions. This is the only part of `oracle` that imports torch."""
