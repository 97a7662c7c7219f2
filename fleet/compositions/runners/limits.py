"""The limit that every runner enforces while it reads. Workers import it too, so it imports nothing."""

MAX_OUTPUT_BYTES = 64 * 2**20
TOO_MUCH_OUTPUT = f"the synthesizer printed more than {MAX_OUTPUT_BYTES // 2**20} MiB"
