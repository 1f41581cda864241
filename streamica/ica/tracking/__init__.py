"""Tracking of the mixing from block to block: block updates, smoothing and change points."""
