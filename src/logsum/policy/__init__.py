"""This package computes what follows from estimates: welfare, forecasts, intervals, and tests between models."""
