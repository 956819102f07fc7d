"""The low end of each kind of saving, as a part of the time that it is expected to save."""

IDLE_TIME = 0.7
NEW_ITERATORS = 0.8
WORKER_STARTS = 0.7
SMALLER_PICTURES = 0.8
CACHED_SAMPLES = 0.7
OUTSIDE_THE_LOADING = 0.5
