"""These keys let a model add what standard errors need to the counts of a validation."""

GROUPED = "by group: "  # before a count's name, for that count as [cell, random group of persons, category]
SQUARES = "squared weights"  # beside the count "days"
ARRIVALS = "arrivals"  # [zone] the trips that end there, for everyone together
