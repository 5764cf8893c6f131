"""The build reads this too. Asking importlib.metadata would add 25 ms to each start."""

VERSION = "0.2.0"
