"""The `lwlockstat` command, one module a subcommand."""
