"""Every cut-off of the diagnosis. docs/diagnosis.md states the rules that use them.

A "share" is of wall time after warm-up; "of step" is against the median step.
"""

# Findings and the verdict
FINDING_SHARE = 0.05
SEVERE_SHARE = 0.20
STEADY_OVERHEAD_SHARE = 0.25  # steady communication or idle time
STEPS_FOR_A_VERDICT = 5
STEPS_FOR_A_PATTERN = 12

# Taking a finished batch from a worker process, per fetch
HAND_OVER_MS = 2.0
HAND_OVER_AT_MOST_MS = 4.0
HAND_OVER_WITH_FULL_QUEUE_MS = 10.0

# Warm-up
WARM_UP_OVER_MEDIAN = 1.5
WARM_UP_OVER_P90 = 1.3
WARM_UP_MOST_STEPS = 10
WARM_UP_MOST_OF_RUN = 0.25
WARM_UP_SHARE = 0.02

# Drift, shift and cold start
SMOOTHING_STEPS = 8
LEVEL_CHANGE_OF_STEP = 0.08
LEVEL_FIT = 0.6  # the share of the smoothed series' variance that the change explains
LEVEL_CHANCE = 1e-3
LEVEL_LEAST_STEPS = 5
STRETCH_OVER_STEADY = 2.0
EARLY_OF_RUN = 0.2
USUAL_OF_RUN = 0.5
USUAL_QUEUE_BATCHES = 8  # where the capacity was not recorded

# Spikes and periods
SPIKE_OF_STEP = 0.25
SPIKE_DEVIATIONS = 6.0
REPEATS_FOR_A_PERIOD = 3
PERIOD_COVERAGE = 0.8
PERIOD_SLACK = 0.1
PERIOD_CORRELATION = 0.4
LONGEST_WORKER_PERIOD = 16
SHORTEST_EPOCH_STEPS = 10
STEADY_STEPS = 0.3  # the share of steps that wait, from which stalls are no longer rare

# Several devices
SAME_TOTAL_TIME = 0.03
STRAGGLER_OF_STEP = 0.05
STRAGGLER_CHANCE = 0.01
TURN_SHARE = 0.015  # waiting alone this much shows that a rank's loader is too slow as well
BESIDE_OF_LONGEST = 0.25  # so does waiting this part of the longest wait
BESIDE_STALLS = 0.1  # in stalls that hold this share of the time
LOW_QUEUE_STEPS = 0.75  # and so does a queue under half full in this share of the steps
ROTATING_OF_STEP = 0.15
LENGTH_EFFECT_STEPS = 0.5  # late in this share of steps looks like uneven batches, not pauses

# Wording of advice
GC_EXPLAINS = 0.5
BUSY_WORKER_CORES = 0.75

# Comparisons: the least change that matters, and how far from 0 its whole interval must lie
CHANGE_THAT_MATTERS = 0.02
CHANGE_CLEAR_OF_ZERO = 0.01

STALL_OF_STEP = 0.25
STALL_DEVIATIONS = 6.0
REPEATS = 3
MOSTLY = 0.8
PERIOD_LINKED = 0.7
LONGEST_HAND_OVER_MS = (2.0, 4.0, 10.0)
USUAL_HAND_OVER_MS = 1.5
