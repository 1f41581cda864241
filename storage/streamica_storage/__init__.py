"""Reading recordings, storing results and writing cleaned files."""
