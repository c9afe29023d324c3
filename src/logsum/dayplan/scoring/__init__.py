"""This package computes the likelihood of observed days, and its standard errors."""
