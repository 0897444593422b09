"""The benchmark of calls. Imports are local, so a cold start pays only for one library."""
