"""Expected and simulated travel, for validation and forecasts."""
