"""The excerpts of the signals that a report shows, read within a fixed budget."""
