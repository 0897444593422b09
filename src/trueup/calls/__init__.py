"""The caller, the repair loop, and everything that drives it."""
