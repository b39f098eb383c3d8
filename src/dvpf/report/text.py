"""How wide a text prints, and how to shorten it."""

import unicodedata


def printed_width(text: str) -> float:
    is_wide = (unicodedata.east_asian_width(letter) in "WF" or letter in "MWmw@%" for letter in text)
    return len(text) + sum(is_wide) + 0.4 * sum(map(str.isupper, text))


def without_middle(text: str, widest: float = 60) -> str:
    """Shorten a text in its middle, since long names differ at their ends as often as at their starts."""
    if printed_width(text) <= widest:
        return text
    kept = max(int(len(text) * widest / printed_width(text) / 2), 1)
    return f"{text[:kept]}…{text[-kept:]}"
