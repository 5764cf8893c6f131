"""Charts. Each is defined once, in Altair, and drawn as SVG for a page or a file, or as PNG."""
