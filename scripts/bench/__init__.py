"""Overhead, accuracy and footprint, measured beside the baselines. Run it with `make bench`."""
