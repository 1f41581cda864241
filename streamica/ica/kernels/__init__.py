"""Compiled loops, the tiled sample layout, and the pass that accumulates score statistics."""
