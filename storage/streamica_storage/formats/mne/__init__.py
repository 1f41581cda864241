"""MNE's objects, and the files that it reads and writes."""
