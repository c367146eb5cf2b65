"""The sizes past which input is refused, each set far above real use."""

FILE_BYTES = 4 * 2**20
NESTING = 100
BOXES = 200_000
USES = 10_000
WIRES = 10_000
LIST_ITEMS = 1_000_000
WIRE_ELEMENTS = 2**26
BATCH = 2**20
PARAMETERS = 2**31
