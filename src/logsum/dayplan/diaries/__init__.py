"""This package turns reported trips into the plans that are scored, or finds why there are none."""
