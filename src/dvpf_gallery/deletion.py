"""Take people out of a gallery."""

from collections.abc import Sequence

import numpy as np

from dvpf_gallery.evidence import Evidence
from dvpf_gallery.identities import spelling_of
from dvpf_gallery.pooling import pooling_threshold
from dvpf_gallery.scores import paired_scores
from dvpf_gallery.stores.base import Records
from dvpf_gallery.stores.person import Person


def remove_people(records: Records, people: Sequence[Person], evidence: Evidence) -> None:
    """A store of format 1 may hold a person twice, as 7 and as "7". Such a twin goes too, if it has the same face."""
    header = records.header
    leaving = {person.key: person for person in people}
    namesakes = records.namesakes(leaving)
    for person in people:
        for twin in namesakes[spelling_of(person.key)]:
            if twin.key not in leaving:
                score = paired_scores(person.template, twin.template, blocks=header.space.blocks)
                if score > pooling_threshold(records, np.empty((0, header.space.width)), evidence):
                    leaving[twin.key] = twin
    header.people -= len(leaving)
    header.photos -= sum(person.photos for person in leaving.values())
    header.changes += len(leaving)
    records.remove(list(leaving.values()))
