"""This package runs long work, with threads, progress bars and checkpoints."""
