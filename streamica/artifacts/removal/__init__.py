"""Artifact removal, with a method for each artifact that preserves the most brain signal."""
