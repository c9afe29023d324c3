"""The `logsum` command."""
