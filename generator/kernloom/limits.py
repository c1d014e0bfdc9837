"""What one spec may ask for. Past any of these comes a quick refusal."""

MAX_FILE_BYTES = 1 << 20
MAX_DEPTH = 100
MAX_NODES = 100_000
MAX_COMBINATIONS = 256  # variants times schedules, for each kernel
MAX_AXES = 8
MAX_NAME = 100
