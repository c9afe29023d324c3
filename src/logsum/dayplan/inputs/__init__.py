"""This package reads the model file, and the data that it names."""
