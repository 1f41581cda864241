"""The numerical core: arrays in, arrays out. Signals are (channel, time)."""
