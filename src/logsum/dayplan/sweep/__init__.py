"""This package takes a model and its persons to logsums, flows and drawn plans."""
