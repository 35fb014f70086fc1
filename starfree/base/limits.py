"""Every stated limit, in one place. docs/limits.md lists them for users."""

from __future__ import annotations

# Input past one of these is refused.
MODEL_BYTES = 2_000_000_000  # with external data; protobuf cannot hold 2 GiB
TENSOR_BYTES = 1 << 30  # one tensor that a graph asks for, whatever the word
GRAPH_NODES = 200_000
TEXT_BYTES = 256 << 20  # an automaton, formula, description or certificate
SYMBOLS = 300_000
NESTING = 10_000  # depth of a formula or regular expression
REPETITION = 100_000  # n in a regular expression's {m,n}
PICTURE_EDGES = 2000  # of an automaton written as SVG; Graphviz cannot be interrupted

# Work past one of these ends in `unknown`, or in null for one answer.
SECONDS = 300.0  # when no timeout is given
MEMORY_BYTES = 3 << 30  # what one engine may hold in arrays
STATES = 2_000_000  # of any one automaton
TABLE_ROWS = 8_000_000  # of one position-wise table
LIFTED_WEIGHTS = 20_000_000  # larger models are only run, not lifted
POSITION_CLASSES = 4096  # positions or offsets that a graph may tell apart
MONOID_SIZE = 200_000
SEARCH_LENGTH = 8192  # the longest word that the search engine runs
GRAPH_ARCS = MEMORY_BYTES // 64  # of a graph on states, or on pairs of them, that is held in arrays
REGEX_CHARACTERS = 200_000  # of a regular expression that is written
EXHIBIT_SECONDS = 3.0  # for each part of a report
OVERTIME_SECONDS = 120.0  # past a check's timeout, after which its worker is ended
