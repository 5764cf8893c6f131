"""Renderers: each turns any Table into one format, and knows nothing of locks."""
