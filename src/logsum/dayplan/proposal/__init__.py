"""This package draws day plans for the sampled estimators, under exact values or fitted ones with a floor."""
