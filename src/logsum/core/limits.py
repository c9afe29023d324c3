"""A model past one of these sizes is refused at once. Each is far above what real models have."""

MOST_FILE_BYTES = 2_000_000  # of a model or study file
MOST_ZONES = 10_000
MOST_STEPS = 2880
MOST_STATES = 4096  # combinations of counts of stays
MOST_LAYERS = 16_384  # states times kinds of tour
MOST_OPTIONS = 100  # modes; and activities
MOST_PARAMETERS = 2000
MOST_PARTS = 20_000  # of a formula with its definitions written out; a few that use each other twice grow fast
MOST_PARTS_IN_ALL = 300_000
MOST_DEPTH = 200  # of a formula's tree, on which many functions recurse
