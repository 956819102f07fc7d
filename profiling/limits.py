"""Bounds on input, far above real use. Past one, the input is refused with a message."""

MAX_FOLDER_DEPTH = 64
MAX_LINE_BYTES = 16 * 2**20
MAX_JSON_NESTING = 256
# One trace event, or one JSON or CSV document that is read whole.
MAX_TRACE_EVENT_BYTES = 64 * 2**20
MAX_JSON_DOCUMENT_BYTES = 2**30
MAX_UNPACKED_BYTES = 64 * 2**30
MAX_ARCHIVE_MEMBERS = 200_000
# Profiles compress 5 to 30 times. Far more, in a large file, is padding made to waste time.
MAX_COMPRESSION = 250
COMPRESSION_CHECKED_FROM_BYTES = 2**30
