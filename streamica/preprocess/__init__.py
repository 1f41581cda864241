"""Preprocessing before a fit: filters, excluded intervals and bad channels."""
