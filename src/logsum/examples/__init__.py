"""This package holds the built-in models."""

EXAMPLES = {
    "smallnet": "six zones and 200 persons",
    "town": "five zones, with every part of the model file",
    "grid": "a synthetic city of 16 zones and 3,000 persons",
    "city": "144 zones and 6,243 persons",
    "tutorial": "a nested model on 12 zones, with income groups and weights",
    "metro": "1,240 zones and 3,300 workers",
    "small": "a nested model with roads, on 16 zones",
    "medium": "the same on 144 zones",
    "region": "the same on 1,454 zones, with a million persons and no diaries",
    "large": "the same on 4,236 zones, with no diaries",
    "trellis": "a table model with 32 paths",
    "bus": "bus-engine replacement",
    "routes": "route choice on a grid with cycles",
    "study": "the published study of the estimators on smallnet, and two more",
    "study-grid": "a study on the grid",
    "study-trellis": "the published checks on the trellis of 32 paths",
    "study-floor": "a study of the fitted proposal's floor",
}
