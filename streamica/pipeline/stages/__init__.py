"""The stages of a run. Each resumes from the checkpoints of an earlier attempt."""
