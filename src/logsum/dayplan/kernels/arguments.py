"""What the kernels are given.

Steps are k = 0 .. K - 1; a trip leaves, and a stay begins, at the start of one. A *layer* is a tour kind and a
*state*, the counts of stays so far: layer = state * tours + tour. A *plane* in the workspace holds one row of
zones for each k.

Every factor of a plan's weight, apart from a trip's links, comes from a *component*. A component's weight is a number that
everyone shares times a vector with one lane per person, and each of the two is a table on only the axes it needs.
"""

from typing import NamedTuple

from logsum.core.arrays import Bools, Floats, Ints

# Slots: these four for each activity, then the end of the day, then one for each trip_type.
START, RATE, AGE, END = range(4)
COMPONENTS_PER_ACTIVITY = 4
# A component's description: where its shared and personal tables begin, their strides, and whether flows are wanted.
SHARED, PERSONAL = range(2)
BASE, BY_TOUR, BY_STATE, BY_STEP, BY_AGE, BY_ZONE, WANTS_FLOW = range(7)
# Single vectors at the head of the workspace. The personal weights follow them.
FLOOR, LOWEST, HIGHEST, SPARE, TOTAL, PERSONAL_WEIGHTS = range(6)
# Columns of Batch.stays, Trellis.trip_types and Links.tables.
OPENS, CLOSES, UNTIL = range(3)
TOUR, PURPOSES, MODE, FROM_HOME = range(4)
ORIGINS, SEGMENTS, ROWS, LONGEST = range(4)
# Columns of a plan's trips.
PLAN, DEPART, ARRIVE, ORIGIN, DESTINATION, BY_MODE, ACTIVITY, IN_TOUR = range(8)
TRIP_COLUMNS = 8
ROWS_AHEAD = 8  # how far past its last row a kernel may read a destination

LARGEST_UTILITY = 80.0  # of one factor; beyond it, products of a few could leave the range of float64 unnoticed


class Trellis(NamedTuple):
    """The shape of the sweep, the same for everyone."""

    steps: int
    zones: int
    tours: int
    anchored: Bools  # [activity] has `at`, so one zone a person
    timed: Bools  # [activity] reads or limits its duration, so sums over its end step
    target: Ints  # [layer, activity] the layer that a stay leaves into; home leaves into every tour of that state
    serves: Bools  # [set of purposes, activity]
    trip_types: Ints  # [trip_type] a mode, for one tour kind and one set of purposes; FROM_HOME if it opens that tour
    components: Ints  # [component, SHARED or PERSONAL, field]


class Layout(NamedTuple):
    """Where things are in the workspace."""

    row: int  # the zones, and one spare that pads the last tile
    personal_flows: int  # the distance from a personal weight to its flow
    empty_row: int
    spare_row: int
    flow_row: int
    ages: int  # a plane for the values of one timed stay at each age
    leave: Ints  # [layer] plane: exp(V) of leaving
    arrive: Ints  # [layer, purposes] plane: exp(V) of arriving
    stay: Ints  # [layer, activity] plane: exp(V) of being in a stay, or of having just begun a timed one
    exits: Ints  # [layer, activity] for anchored ones, `leave` at each lane's own zone
    openings: Ints  # [layer] for each k, exp(V) of leaving home on this kind of tour
    opening: Ints  # [layer] forward masses, as are the rest. This and the next two are rings over k
    leaving: Ints
    arriving: Ints
    staying: Ints
    exiting: Ints
    leaving_rows: Ints  # [layer]


class Links(NamedTuple):
    """Trips as tiles: a row holds one destination and one number of steps, for a tile of origins."""

    table_at: Ints  # [trip_type, k]
    tables: Ints  # [table] where its origins, segments and rows begin, and its longest trip
    origins: Ints  # [tile, its origins]
    segments: Ints  # the first row of each (steps - 1, tile)
    destinations: Ints  # [row]
    places: Ints  # [table, zone] the zone's place in `origins`
    longest: int


class Weights(NamedTuple):
    """One parameter vector: exps or logs, as the workspace has them, apart from `personal`."""

    links: Floats  # [row, origin]
    shared: Floats
    personal: Floats  # utilities of each profile of persons


class Gather(NamedTuple):
    """How personal utilities get into lanes: entry (target, source, block) adds source + bases[block, group]."""

    entries: Ints
    credited: int  # this many entries, the first, have flows that are wanted
    bases: Ints
    size: int


class Flows(NamedTuple):
    """Expected numbers of trips and stays, in the shapes of `Weights`."""

    links: Floats
    shared: Floats
    personal: Floats


class Batch(NamedTuple):
    """The persons in the lanes, and the parts of the day that at least one of them can use."""

    groups: Ints  # [lane] within the chunk
    zones: Ints  # [activity, lane] for anchored ones
    window: Ints  # [layer] the first departure and the last arrival
    stays: Ints  # [layer, activity] the first and last start, and the last step
    longest: Ints  # [activity] steps
    running: Bools  # [trip_type]
    origins: Bools  # [2, zone + 1] the zones where a lane has a anchored activity; then all
    flexible: Ints  # [layer] before this step, trips can leave from those zones only
    begin: int  # it sweeps the layers from here
    end: int  # to before here; those that follow are a shared tail, which has been swept already
    lanes: Ints  # [own or tail, lane] where a lane finds its values
