"""This package maximises the likelihood of any model that offers `core.likelihood.Likelihood`."""
