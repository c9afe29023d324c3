"""Maximum likelihood for any model that offers `core.likelihood.Likelihood`."""
