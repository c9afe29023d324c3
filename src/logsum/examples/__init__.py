"""Built-in models."""

EXAMPLES = {
    "smallnet": "six zones and 200 persons",
    "town": "five zones, with every part of the model file",
    "grid": "a synthetic city of 16 zones and 3,000 persons",
    "city": "144 zones and 6,243 persons",
    "metro": "1,240 zones and 3,300 workers",
}
