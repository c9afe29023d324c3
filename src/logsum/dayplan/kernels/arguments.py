"""This module defines the arrays that the kernels are given, and the words for them.

Steps are k = 0 .. K - 1. A trip leaves, and a stay begins, at the start of a step. A trip's length is counted in
*marks*, which are whole steps, or quarter steps in a nested model with interpolated times.

state       the counts of stays so far, as far as some limit or formula reads them
layer       a state and a kind of tour: state * tours + tour
lane        one person in a vector of persons who are solved together; a *batch* fills the lanes
plane       a row of zones for each step, in the workspace. What happens in one zone a person has rows of length 1
anchored    of an activity with `at`, which is in one zone for each person; the others are *flexible*
component   one factor of a plan's weight, apart from the links': a number that everyone shares, times a vector with
            one lane a person. Each of the two is a table on only the axes that it reads

Stay types, trip types, exits and arrival sets are defined in `inputs.rules`.
"""

from typing import NamedTuple

from logsum.core.arrays import Array, Bools, Floats, Ints
from logsum.run.records import by_address

# Components: these for each stay type, then one for each trip type. END is for leaving, CLOSE for ending the day.
START, RATE, AGE, END, CLOSE = range(5)
COMPONENTS_PER_STAY = 5
# A component's description: where its shared and personal tables begin, their strides, and whether flows are wanted.
SHARED, PERSONAL = range(2)
BASE, BY_TOUR, BY_STATE, BY_STEP, BY_AGE, BY_ZONE, WANTS_FLOW = range(7)
# Single vectors at the head of the workspace. The personal weights follow them.
FLOOR, LOWEST, HIGHEST, SPARE, TOTAL, DAY_MASS, PERSONAL_WEIGHTS = range(7)
# Columns of Batch.stays and Links.tables.
OPENS, CLOSES, UNTIL = range(3)
ORIGINS, SEGMENTS, ROWS, SHORTEST, LONGEST, PAIRS = range(6)
# Columns of the Trellis' tables. Each begins with ANCHOR: the stay type in whose zone it is, or -1 for any zone.
ANCHOR, TOUR, SCALE, FIRST, LAST = range(5)  # arrival sets, bundles and nodes; LAST is one past the end
PURPOSES, MODE, FROM_HOME, FROM_ANCHORS, SPAN = range(3, 8)  # trip types, after ANCHOR, TOUR and SCALE
OPENS_TOUR = 1  # exits
# Columns of a plan's trips. PREVIOUS is the stay type left.
PLAN, DEPART, ARRIVE, ORIGIN, DESTINATION, BY_MODE, ACTIVITY, IN_TOUR, PREVIOUS = range(9)
TRIP_COLUMNS = 9
ROWS_AHEAD = 8  # how far past its last row a kernel may read a destination

LARGEST_UTILITY = 80.0  # of one factor; beyond it, products of a few could leave the range of float64 unnoticed


@by_address
class Trellis(NamedTuple):
    """This holds the rules of the day as arrays, the same for everyone."""

    steps: int
    zones: int
    tours: int
    marks: int  # in a step
    shortest: int  # the fewest steps that a trip can take: 1 with rounded times, and else 0
    stride: int  # the steps that go through a table of links together, while it is in the cache
    anchored: Bools  # [stay type]
    timed: Bools  # [stay type] reads or limits its duration, so sums over its end step
    starts_day: Bools  # [stay type] is a first stay away from home
    ends_day: Bools  # [stay type]
    target: Ints  # [layer, stay type] the layer that it leaves into; that without a tour, if the next trip sets one
    exit_of: Ints  # [stay type]
    exits: Ints  # [exit]
    serves: Bools  # [arrival set, stay type]
    arrivals: Ints  # [arrival set]
    trip_types: Ints  # [trip type] SPAN counts its origins: 1 within the anchor's zone, and else all zones
    uses: Bools  # [trip type, stay type] it can follow that stay
    draw_order: Ints  # the trip types in the order of the model file's modes
    bundles: Ints  # [bundle] trip types that the same exits sum; in a nested model, FIRST is an activity's node
    feeds: Bools  # [bundle, exit]
    components: Ints  # [component, SHARED or PERSONAL, field]


@by_address
class Tree(NamedTuple):
    """This holds the nests. The first nodes are the trip types, and every other node comes after its children."""

    nodes: Ints  # [node] FIRST to LAST index `children`
    children: Ints
    scales: Floats


@by_address
class Layout(NamedTuple):
    """This says where things are in the workspace."""

    row: int  # the zones, and one spare that pads the last tile
    personal_flows: int  # the distance from a personal weight to its flow
    empty_row: int
    spare_row: int
    flow_row: int
    sums: int  # a row for each step of a stride
    ages: int  # a plane for the values of one timed stay at each age
    rescaled: int  # two planes over marks, for `products`
    rescaled_masses: int
    leave: Ints  # [layer, exit] plane: exp(V) of leaving
    arrive: Ints  # [layer, arrival set] plane: exp(V) of arriving
    marked: Ints  # [layer, arrival set] plane over marks: exp(V / scale); without nests it is `arrive`
    stay: Ints  # [layer, stay type] plane: exp(V) of being in a stay, or of having just begun a timed one
    exits: Ints  # [layer, stay type] for anchored ones, `leave` at each lane's own zone
    closing: Ints  # [layer, stay type] row: the weight of ending the day in a flexible one
    nodes: Ints  # [state, node] plane: V itself
    leaving: Ints  # forward masses, as are the rest. This and the next two are rings over k
    arriving: Ints
    marking: Ints
    staying: Ints
    exiting: Ints
    closed: Ints
    node_flows: Ints  # [node] row
    leaving_rows: Ints  # [layer]


@by_address
class Links(NamedTuple):
    """This holds trips between zones.

    A table is either tiles, where a row holds one destination and one length for a tile of origins, or a list of pairs
    of zones. Tables of trips to an anchor are always lists. A list's PAIRS is the pair whose weight begins row ROWS.
    """

    table_at: Ints  # [trip type, k]
    tables: Ints  # [table] where its parts begin, and its shortest and longest trip. PAIRS is -1 for tiles
    origins: Ints  # [tile, its origins]
    segments: Ints  # the first row of each (whole steps, tile), or the first pair of each (destination, lower mark)
    destinations: Ints  # [row] its zone
    places: Ints  # [table, zone] the zone's place in `origins`
    starts: Ints  # [pair] its origin
    late: Floats  # [pair] the weight of its upper mark
    longest: int  # in whole steps, as are those in `tables`


@by_address
class Rescaled(NamedTuple):
    """This lets a sweep in logs take its products in exp(V)."""

    space: Array  # the same workspace, viewed as exps
    links: Floats  # each weight over its table's largest
    peaks: Floats  # [table] the log of that largest
    floors: Floats  # [table] the log of the least value whose product with any of these weights is still a float64


@by_address
class Weights(NamedTuple):
    """This holds the weights at one parameter vector: exps or logs as in the workspace, apart from `personal`."""

    links: Floats  # [row, origin]
    shared: Floats
    personal: Floats  # utilities of each profile of persons
    rescaled: Rescaled | None  # in logs


@by_address
class Gather(NamedTuple):
    """This puts personal utilities in lanes: the entry (target, source, block) adds source + bases[block, group]."""

    entries: Ints
    credited: int  # this many entries, the first, have flows that are wanted
    bases: Ints
    size: int


@by_address
class Flows(NamedTuple):
    """These are slopes in the utilities of `Weights` and in the scales. Seeded only at the start, they are counts."""

    links: Floats
    shared: Floats
    personal: Floats
    scales: Floats


@by_address
class Seeds(NamedTuple):
    """These are slopes in the values of marks and nodes, in the order in which the forward sweep takes them in."""

    starts: Ints  # [(k * states + state) * 2 + (0 for marks, 1 for nodes)], and one more
    cells: Ints  # where in the workspace each is added
    sources: Ints  # for a mark, where its value is
    lanes: Ints
    slopes: Floats


@by_address
class Batch(NamedTuple):
    """This holds the persons in the lanes, and the parts of the day that at least one of them can use."""

    groups: Ints  # [lane] within the chunk
    zones: Ints  # [stay type, lane] for anchored ones
    window: Ints  # [layer] the first departure and the last arrival
    stays: Ints  # [layer, stay type] the first and last start, and the last step
    arrivals: Ints  # [layer, arrival set] the first and last arrival
    longest: Ints  # [stay type] steps
    running: Bools  # [trip type]
    live: Ints  # [state, node] the last step at which it can be chosen, or -1
    origins: Bools  # [2, zone + 1] the zones where a lane has an anchored activity; then all
    flexible: Ints  # [layer] before this step, trips can leave from those zones only
    begin: int  # it sweeps the layers from here
    end: int  # to before here; those that follow are a shared tail, which has been swept already
    lanes: Ints  # [own or tail, lane] where a lane finds its values
