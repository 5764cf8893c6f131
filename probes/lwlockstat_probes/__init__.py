"""The live side: find the server, read its binary, attach, and drain the maps."""
