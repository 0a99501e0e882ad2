"""The stated limits. Each lies well above what real models need."""

MAX_TEXT_BYTES = 32 * 2**20  # of a prototxt
MAX_BINARY_BYTES = 16 * 2**30  # of a weights, state or mean file, and of the arrays in it
MAX_NESTING = 32  # blocks inside blocks, in a prototxt
MAX_LAYERS = 100_000
MAX_FIELDS = 500_000  # in one message of a binary file; a run of numbers counts once
MAX_AXES = 32
MAX_COUNT = 2**31 - 1  # elements of a blob
