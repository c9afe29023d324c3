"""This package holds the day-plan model."""
