"""Experiments on the model: building oracles, sweeps, swaps and verification."""
