"""The day-plan model."""
