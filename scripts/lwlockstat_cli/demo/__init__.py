"""`lwlockstat demo`: well-known kinds of contention, provoked on a throwaway cluster."""
