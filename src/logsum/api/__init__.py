"""This package holds the public functions and their results."""
