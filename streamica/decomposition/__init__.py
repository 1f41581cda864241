"""A result together with its recording: sources and topographies at any time."""
