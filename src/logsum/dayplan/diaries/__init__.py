"""From reported trips to the plans that are scored, or to the causes why there are none."""
