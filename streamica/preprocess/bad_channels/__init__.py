"""Detection and interpolation of bad channels."""
