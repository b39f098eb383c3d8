"""The lengths of embedding that a funnel accepts."""

SCALE_TOLERANCE = 1.5  # by which a graph's `usual` lengths go beyond the training rows'
GROSS_SCALE_ERROR = 3.0
_LEAST_TOLERANCE = 1.15
_SPREADS_OF_ROOM = 1.5  # for a population whose lengths differ from the training rows'


def accepted_lengths(low: float, typical: float, high: float) -> tuple[float, float]:
    """From the lengths of the training rows. The less those vary, the smaller a change of scale that is noticed."""

    def room(spread: float) -> float:
        return min(max(spread**_SPREADS_OF_ROOM, _LEAST_TOLERANCE), GROSS_SCALE_ERROR)

    return low / room(typical / low), high * room(high / typical)
