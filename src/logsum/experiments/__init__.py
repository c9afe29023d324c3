"""This package runs replicated experiments that measure the error of each estimator."""
