"""What every model shares: errors, clock times, formulas, parameters and the likelihood interface."""
