"""How often the timer samples each CPU."""

import random

# No timer is much slower than this, since none samples before its first period has passed.
_SLOWEST_NS = 50_000_000
_MOST_FOR_A_CPU = 8


def tick_period_ns(cpus: int) -> int:
    """About 300 samples a second in all. The odd period keeps out of step with the server."""
    return min(1_000_000_000 // max(300 // cpus, 1), _SLOWEST_NS) + 10_007


def timer_periods_ns(tick_ns: int) -> list[int]:
    """Unrelated periods for one CPU's timers, which together tick once in tick_ns.

    A tick delays the code that it interrupts. That pulls a loop which is paced by the clock into
    step with a single timer, whose ticks then keep finding the loop at the same few points.
    """
    count = min(max(_SLOWEST_NS // tick_ns, 1), _MOST_FOR_A_CPU)
    rates = [random.uniform(0.8, 1.2) for _ in range(count)]
    return [round(tick_ns * sum(rates) / rate) for rate in rates]
