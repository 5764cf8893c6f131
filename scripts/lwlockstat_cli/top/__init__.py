"""`lwlockstat top`: records go onto a tape, a player picks a place, and the app draws it."""
