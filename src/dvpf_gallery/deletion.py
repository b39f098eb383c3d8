"""Take people out of a gallery."""

from collections.abc import Sequence

from dvpf_gallery.identities import Identity, identity_of, spelling_of
from dvpf_gallery.pooling import unmistakably_alike
from dvpf_gallery.scores import paired_scores
from dvpf_gallery.stores.base import Records
from dvpf_gallery.stores.person import Person


def remove_people(records: Records, people: Sequence[Person]) -> list[Identity]:
    """Returns the namesakes who stay.

    A store of format 1 may hold both 7 and "7". If they have one face, both go. Otherwise the other stays, and from
    then on answers to their exact identity alone, so that they cannot be taken for the deleted person.
    """
    header = records.header
    leaving = {person.key: person for person in people}
    namesakes = records.namesakes(leaving)
    for person in people:
        for twin in namesakes[spelling_of(person.key)]:
            score = paired_scores(person.template, twin.template, blocks=header.space.blocks)
            if score > unmistakably_alike(header.space):
                leaving[twin.key] = twin
    staying = []
    for spelling in {spelling_of(person.key) for person in people}:
        others = [identity_of(twin.key) for twin in namesakes[spelling] if twin.key not in leaving]
        header.set_exact(spelling, bool(others))
        staying += others
    header.people -= len(leaving)
    header.photos -= sum(person.photos for person in leaving.values())
    header.changes += len(leaving)
    records.remove(list(leaving.values()))
    return staying
