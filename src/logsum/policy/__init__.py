"""From estimates to decisions: welfare, intervals, and tests between models."""
