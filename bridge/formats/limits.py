"""Resource limits of the readers. Weights are streamed, so they count towards none of these."""

MAX_ENTRIES = 200_000
MAX_DIRECTORY_BYTES = 32 * 2**20
MAX_UNPACKED_BYTES = 512 * 2**20
MAX_CODE_BYTES = 64 * 2**20
MAX_INSPECTED_CHECKSUM_BYTES = 256 * 2**20  # `inspect` reports the rest as not verified.
MAX_PICKLE_STEPS = 5_000_000
MAX_NAME_LENGTH = 1000
MAX_DEPTH = 100
MAX_VALUES = 1_000_000
MAX_SAFETENSORS_HEADER_BYTES = 100_000_000  # As in the safetensors library.
MAX_EXPRESSION_LENGTH = 100_000
