"""Archives: discovery of the recordings under a directory, their incremental processing, and their
index.
"""
