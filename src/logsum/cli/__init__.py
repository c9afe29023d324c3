"""This package is the `logsum` command."""
