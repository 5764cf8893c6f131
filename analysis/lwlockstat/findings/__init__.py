"""From measurements to causes and remedies. docs/findings.md has the rules and thresholds."""
