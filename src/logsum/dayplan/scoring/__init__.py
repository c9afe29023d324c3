"""The likelihood of observed days, and its standard errors."""
