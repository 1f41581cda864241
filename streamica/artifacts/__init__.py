"""Labelling components, and taking them out of a recording."""
