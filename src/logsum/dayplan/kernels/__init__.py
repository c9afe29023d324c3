"""These compiled loops take arrays and fill buffers. Checks and messages live outside."""
