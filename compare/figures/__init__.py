"""Figures: what they show, and drawing it."""
