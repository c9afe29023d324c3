"""Running long work: threads, progress and checkpoints."""
