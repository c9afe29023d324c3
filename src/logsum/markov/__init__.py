"""Dynamic logit models given as tables."""
