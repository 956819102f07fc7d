"""The cut-offs of attributing and explaining. docs/diagnosis.md states the rules that use them.

A "share" is of wall time after warm-up; "of step" is against the median step.
"""

# Findings and the verdict
FINDING_SHARE = 0.05
# From this share on, a loss is a finding even if no cure would gain much
SMALL_LOSS_SHARE = 0.08
HIDDEN_WAIT_SHARE = 0.10  # for a mostly hidden wait, which the driver's readings overcharge
SEVERE_SHARE = 0.20
OVERHEAD_SHARE = 0.25  # steady communication, idle time, host work, hand-over, evaluation
START_UP_SHARE = 0.25  # of the process's life, without its imports
LEAST_START_UP_MS = 3000
LEAST_LONE_STALL_MS = 1000  # any machine holds a process up for less now and then
# A finding this close to a part's whole time is given as that part's share.
NEARLY_ALL_OF_A_PART = 0.25

STEPS_FOR_A_VERDICT = 5
STEPS_FOR_A_PATTERN = 12
REPEATS = 3  # from here on it is no chance
MOSTLY = 0.8
LEAST_SAMPLED_MS = 100  # five early samples; a hot line from fewer is chance
LEAST_STAGE_SHARE = 0.01
LEAST_LINE_SHARE = 0.15  # of the lost time, in the hottest of the user's lines
LARGER_BATCH = 1.25  # against the usual one, or a peer's

# An action is offered from this gain on
GAIN_THAT_MATTERS = 1.05
GAIN_WORTH_A_RISK = 1.1  # of a loader's setting whose range holds a loss

# Taking a finished batch from a worker process
LONGEST_HAND_OVER_MS = (2.0, 4.0, 10.0)  # at an empty queue, an unknown one, a half-full one
USUAL_HAND_OVER_MS = 1.5

# Warm-up
WARM_UP_OVER_MEDIAN = 1.5
WARM_UP_OVER_P90 = 1.3
WARM_UP_MOST_STEPS = 20
WARM_UP_MOST_OF_RUN = 0.25
WARM_UP_SHARE = 0.02

# Stalls and their period
STALL_OF_STEP = 0.25
STALL_DEVIATIONS = 6.0
RARE_STEPS = 0.3  # stalls in a larger share of the steps are not rare
PERIOD_LINKED = 0.7  # the share of the stalls' time that must keep to it
PERIOD_SLACK = 0.1
SHORTEST_EPOCH_STEPS = 10

# Changes of level
CHANGE_OF_STEP = 0.08
WORK_CHANGE_OF_STEP = 0.2  # a host's own speed wanders by more than a wait does
MODEL_TOLERANCE = 3  # times these and a stall's least size, for time known to be the model's
CHANGE_FIT = 0.6  # the share of the smoothed series' variance that the change explains
CHANGE_CHANCE = 1e-3
SMOOTHING_STEPS = 8
USUAL_QUEUE_BATCHES = 8  # where the capacity was not recorded

# Incidents
LONG_RUN_MS = 600_000
INCIDENT_WINDOW_MS = 10_000
LEAST_INCIDENT_MS = 10_000  # lost
MOST_INCIDENTS = 10

# Several devices
SAME_TOTAL_TIME = 0.03
STRAGGLER_OF_STEP = 0.05
STRAGGLER_CHANCE = 0.01
ROTATING_OF_STEP = 0.15
TURN_SHARE = 0.015  # waiting alone this much shows that a rank's loader is too slow as well
BESIDE_OF_LONGEST = 0.25  # so does waiting this part of the longest wait
BESIDE_STALLS = 0.1  # in stalls that hold this share of the time
