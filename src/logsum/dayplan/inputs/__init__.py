"""The model file, and the data that it names."""
