"""The most that the server takes. docs/serving.md lists the same figures."""

# Room for the longest context, in UTF-8 of three bytes a character.
BODY_BYTES = 16_000_000
BODY_SECONDS = 60
ROWS = 1_000
# Scoring a row's options cannot be spread over batches, and everyone else would wait for it.
OPTIONS = 64
# Of all the requests that are being received, waiting or being answered.
OPEN_REQUESTS = 1_024
OPEN_BYTES = 64_000_000
OPEN_ROWS = 10_000
