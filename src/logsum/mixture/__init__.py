"""This package adds latent classes and random terms, as one layer above day plans and table models alike."""
