"""This package solves and scores dynamic logit models that are given as tables."""
