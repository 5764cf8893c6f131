"""Read lwlockstat captures and build their tables."""
