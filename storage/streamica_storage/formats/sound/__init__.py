"""WAV and other sound files."""
