"""One module a subcommand: a function of that name, and its EXAMPLES for the help."""
