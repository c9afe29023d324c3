"""Compiled loops. They take arrays and fill buffers; checks and wording live outside."""
