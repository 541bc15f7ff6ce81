"""Every constant of the monitor, with its reason. Sizes are in a column's standard deviations."""

from typing import NamedTuple


class Sensitivity(NamedTuple):
    """A limit is so many times what is usual. The heavier a statistic's tails, the more."""

    deviation: float
    jump: float
    length: float
    """Of a blank, a standstill or a silence."""


SENSITIVITIES = {
    "low": Sensitivity(2.0, 3.0, 4.0),
    "normal": Sensitivity(1.5, 2.2, 3.0),
    "high": Sensitivity(1.2, 1.6, 2.0),
}

# Learning what is normal

PERIOD = 32
"""Rows that are judged and learned together, since a call to NumPy costs as much as many rows."""
LAG = 8
"""Periods that wait before they are learned, so that a slow onset is not learned as normal."""
YOUNG_ROWS = 128
"""A young device cannot afford that wait, so each period of it begins after so many more rows."""
MEMORY = 8192
"""Rows. Older ones fade, so that the seasons are followed."""
FLEET_WORTH = 512
"""The fleet's figures count as this many of the device's own rows."""
FIRST_ROWS = 64
"""Residuals from a model of fewer rows say more of the model than of the machine."""
READY_ROWS = 128
"""Rows with residuals, here or in the fleet, before which a column has no limits."""
DOUBLED_LIMIT_ROWS = 256
"""After this many a limit is twice as wide as it will be, since little has been seen yet."""
USUAL = 1.7
"""A usual peak lies this many standard deviations above the mean of the peaks."""
POWER_OF_MEANS, POWER_OF_JUMPS, POWER_OF_RUNS = 0.5, 1.0, 2.0
"""That is taken of a power of the peaks. A rare large residual must not decide what is usual, since
it may be an event. A rare long stop must, since it will come again."""
NOISE = 0.003
"""No column is believed to be predictable to less than this share of its variance."""
TAILS = 4.0
"""Degrees of freedom of the Student distribution. With few, the allowance for unfamiliar rows
comes quickly."""
WILD = 3.0
"""A value counts as at most this many times its limit, so that a lone one leaves little trace."""
SPARSE = 0.01, 0.6
"""A column that is read in a share of the rows between these, as sparse labels are, has its
relations learned from those rows alone."""
UNFAMILIAR_ROWS = 128
"""A new way of operating is only learned for so many rows: a rare category, or a first move."""
ROUTINE = 8
"""A finding that comes back within so many times its length, and ends again, is learned."""

# What makes a finding

WINDOWS = (4, 16, 64, 256)
"""Rows over which a residual is averaged: a gross fault shows in few, and a slight one in many."""
LARGE = 0.5
"""A smaller deviation is not worth a person's time, however sure it is."""
BRIEF = 1.2
"""The same for the shortest window. It falls to `LARGE` with the fourth root of the rows."""
GROSS, QUICKER = 3.0, 8
"""A deviation of this size is confirmed so many times sooner."""
BACK = 0.15
"""A deviation is over below this share of its size. A wrong gain varies with the load."""
UNFAMILIAR = 1.5
"""The other columns are unfamiliar if they widen a residual's spread by this factor."""
WANDERING = 3.0
"""A column that has shown hardly one independent value gets a limit that is wider by this."""
RIVAL = 0.9
"""A column whose evidence is this share of the best one's may as well be the cause."""
NOTED = 2.0
"""A mean that has not lasted is noted only from so many times its limit on. Less is common."""
NOTE_AGAIN = 64
"""Rows before a column gets another note. Until then, it is taken for the same event."""
PLAIN = 0.25
"""A blank or a standstill need last only this share of `health.confirm`, as it is plain to see."""
AT_ZERO = 0.5
"""A standstill at 0 counts only so much, and only where the other columns expect something else,
since that is where a part rests while it is off."""
IMPOSSIBLE = 4
"""Readings out of range that are more than a glitch."""
READINGS = 8
"""What has come less often than this is not expected to come again."""
PEERS, PEER_SPREADS = 3, 4.0
"""A new device's offset is a deviation if it lies this far beyond those of so many peers."""
WORN = 2.0
"""Standard errors by which most columns must have left the device's early life, before the
sensitivity's factor."""
WORN_COLUMNS = 4
"""Fewer columns move together by chance too often."""
WORN_ROWS = 8
"""A column's level is its running mean over so many rows. Wear speeds up at the end."""

# Angles and settings

ANGLE_SPREAD = 20.0
"""Degrees. An angle's standard deviation counts as at least this, so under 10 is not `LARGE`."""
RELATED = 0.5
"""Two angles are related if their difference varies less than this share of what they do."""
TOGETHER = 0.75
"""Any two slow angles agree for a while. So from period to period, their difference must also turn
less than this share of what they do, and less still while few periods have been seen."""
NEW_SETTING_ROWS = LAG * PERIOD + UNFAMILIAR_ROWS
"""A setting's value is new until it has held for so many rows, of which some have been learned."""
FEW_SETTINGS = 8
"""With more values than this, a setting is a scale, and one between familiar ones is familiar."""

# Evidence

EVIDENCE_ROWS = 640
"""The latest rows that are kept, in case a finding opens. They hold the onset of nearly any."""
CONTEXT_ROWS = 128
"""Evidence begins so many rows before the onset, and ends so many after the confirmation."""
CURVE_ROWS = 8
"""Each point of a finding's curve is the mean of at least so many, so that none is a reading."""

# Silences

DAY = 86_400.0
WEEK, LONG_WEEKEND = 7 * DAY, 4 * DAY
"""Until a device has logged a week, it may be silent for a long weekend if its machine rests."""
HALF_LIFE = 500
"""A usual silence is half forgotten after this many times its own length."""
WILD_STAMPS = 4
"""So many timestamps in a row may be wrong. A leap in time is believed when more follow it."""
PUNCTUAL = 0.05
"""A pause keeps a timetable if it begins a day or a week after the last, to within a step and this
share of its length."""
LONGEST_GAP = 365 * 86_400.0
"""Seconds. If two timestamps in a row are further apart, one of them is taken to be wrong."""
