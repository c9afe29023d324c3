"""Replicated experiments that measure the error of each estimator."""
