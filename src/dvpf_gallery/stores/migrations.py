"""What stores of format 1 need. They have no checksums, and may hold namesakes: people with one spelling, as 7 and "7".

Reading leaves such a store as it is. The first write calls `Records.upgrade`, after which only the namesakes remain.
"""

import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from dvpf_gallery.identities import spelling_of
from dvpf_gallery.scores import paired_scores

if TYPE_CHECKING:
    from dvpf_gallery.stores.records import Header, Person, Records

FORMAT_VERSION = 2
_ERRORS_BEHIND_A_THRESHOLD = 5


def measurements_of_format_1(stored: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Drop the thresholds that were guesses. One that rested on enough errors holds until the next change."""
    kept = {}
    for name, found in stored.items():
        _, is_threshold, rate = name.partition("=")
        if not is_threshold:
            kept[name] = found
        elif float(rate) * (found["trials"] + 1) >= _ERRORS_BEHIND_A_THRESHOLD:
            kept[name] = {**found, "people": 0}  # a tenth of whom may change
    return kept


def person_meant(key: bytes, namesakes: "Sequence[Person]", header: "Header") -> "Person | None":
    """Return the namesake who has this very key, or else the first, unless their spelling must be given exactly."""
    if zlib.crc32(spelling_of(key)) in header.exact_spellings:
        namesakes = [person for person in namesakes if person.key == key]
    return min(namesakes, key=lambda person: (person.key != key, person.key), default=None)


def settle_namesakes(records: "Records", people: "Sequence[Person]") -> "tuple[list[Person], list[Person]]":
    """Return who leaves when `people` are deleted, and which of their namesakes stay.

    A namesake with the same face leaves too. Any other stays, and from then on answers to their exact identity alone,
    so that they cannot be taken for the deleted person.
    """
    header = records.header
    leaving = {person.key: person for person in people}
    namesakes = records.namesakes(leaving)
    for person in people:
        for twin in namesakes[spelling_of(person.key)]:
            if paired_scores(person.template, twin.template, blocks=header.space.blocks) > header.space.beyond_chance:
                leaving[twin.key] = twin
    spellings = {spelling_of(person.key) for person in people}
    staying = [twin for spelling in spellings for twin in namesakes[spelling] if twin.key not in leaving]
    exact = set(header.exact_spellings) - set(map(zlib.crc32, spellings))
    header.exact_spellings = sorted(exact | {zlib.crc32(spelling_of(twin.key)) for twin in staying})
    return list(leaving.values()), staying
