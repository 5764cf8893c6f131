"""What a recording takes from SQL and from the operating system, beside the probes."""
