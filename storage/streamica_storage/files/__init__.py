"""Paths and URLs, key-value stores on them, locks and atomic writes."""
