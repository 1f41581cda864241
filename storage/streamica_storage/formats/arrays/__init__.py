"""Plain and labelled arrays, in memory and in files."""
