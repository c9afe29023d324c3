"""This package computes expected and simulated travel, for validation and forecasts."""
