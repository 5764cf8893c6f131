"""How often the collector looks at the processes: as often as a share of the CPUs pays for."""

# The share of the host's CPU time that looks may use, at an effort of 1, and the most at any.
_COST_SHARE, _MOST_COST_SHARE = 0.0008, 0.003
# Only looks see a lock that is held asleep. While this share of them finds one, they get more,
# until they have found so many that its time is known to a few percent.
_OFTEN_ASLEEP, _ENOUGH_ASLEEP, _ASLEEP_COST_SHARE = 0.1, 1000, 0.01
_LOOKS_TO_JUDGE = 6
_SHORTEST_PAUSE_S, _LONGEST_PAUSE_S = 0.005, 0.5


class LookPace:
    """A look's cost grows with the host's tasks, so it is measured."""

    def __init__(self, cpus: int) -> None:
        self._cpus = cpus
        self._look_cost_s = 0.0002
        # The looks not yet judged; the holders found asleep in this cycle, and lately by a look.
        self._looks = self._asleep = 0
        self._asleep_per_look = 0.0

    def start_cycle(self) -> None:
        self._looks = self._asleep = 0

    def count_look(self, cost_s: float) -> None:
        self._looks += 1
        self._look_cost_s += (cost_s - self._look_cost_s) / 16

    @property
    def can_judge(self) -> bool:
        return self._looks >= _LOOKS_TO_JUDGE

    def judge(self, found_asleep: int) -> None:
        """`found_asleep` is the cycle's count of holders so far."""
        share = (found_asleep - self._asleep) / self._looks
        self._looks, self._asleep = 0, found_asleep
        # It rises at once, because a few sparse looks at such a lock make up most of its error.
        self._asleep_per_look = max(share, (self._asleep_per_look + share) / 2)

    def pause_s(self, effort: float) -> float:
        if self._asleep_per_look < _OFTEN_ASLEEP:
            share = min(_COST_SHARE * effort, _MOST_COST_SHARE)
        else:
            share = _ASLEEP_COST_SHARE if self._asleep < _ENOUGH_ASLEEP else _MOST_COST_SHARE
        affordable_s = self._look_cost_s / (share * self._cpus)
        return min(max(affordable_s, _SHORTEST_PAUSE_S), _LONGEST_PAUSE_S)
