"""This package holds what all models share: errors, clock times, formulas, parameters and interfaces."""
