"""Stored results: their variables, atomic commits, marks and earlier formats."""
