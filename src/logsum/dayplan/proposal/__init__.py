"""Day plans drawn for the sampled estimators: from the exact values, or under fitted ones with a floor."""
