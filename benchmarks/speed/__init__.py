"""Speed at full size: each row is measured beside its peer, and its result is checked."""
