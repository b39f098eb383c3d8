"""Which rows stand for enrolled and for later people, when the funnel was fitted on a gallery."""

from collections.abc import Callable, Sequence

import numpy as np

from dvpf.audit.enrolment import Role, people_of, roles_of
from dvpf.audit.rows import LEAST_ROWS, Rows
from dvpf.data.labels import MISSING
from dvpf.data.splits import place_in_group, subsample
from dvpf.data.table import Table
from dvpf.errors import DvpfError
from dvpf.statistics.matching import PHOTOS_PER_PERSON, verification_rows

_LEAST_ROWS_OF_A_GROUP = 60
_MOST_ENROLLED_PAIR_ROWS = 6000  # of the fitted rows, and as many new photos


def _has_a_group_of_later_people(table: Table) -> bool:
    return bool((roles_of(table) == Role.LATER).sum() >= _LEAST_ROWS_OF_A_GROUP)


def are_all_enrolled(tables: Sequence[Table]) -> bool:
    """Say whether the tables hold enrolled rows, and too few others for attackers to learn from."""
    has_fitted_rows = any(Role.FITTED in roles_of(table) for table in tables)
    return has_fitted_rows and not any(map(_has_a_group_of_later_people, tables))


def by_group(people: Rows, last: Table, notes: list[str]) -> tuple[Rows, Rows | None]:
    """Return the rows to split, and the enrolled rows if they are scored beside those.

    If later people are too few to test, the enrolled rows are the test rows. They are attack rows only if nothing
    else is left.
    """
    roles = people.roles
    later, fitted = (np.flatnonzero(roles == role) for role in (Role.LATER, Role.FITTED))
    if len(fitted) < _LEAST_ROWS_OF_A_GROUP:
        if len(fitted):
            if (roles_of(last) == Role.LATER).sum() < LEAST_ROWS:
                raise DvpfError(f"{last.name} has too few enrolled rows and too few others. Give hundreds at least.")
            notes.append(f"{len(fitted)} enrolled rows are too few to attack, so they were left out.")
        return people.of(later), None
    if _has_a_group_of_later_people(last) and len(later) >= _LEAST_ROWS_OF_A_GROUP:
        return people.of(later), people.of(fitted)
    return people.of(np.union1d(later, fitted) if len(later) >= _LEAST_ROWS_OF_A_GROUP else fitted), None


def enrolled_pairs(table: Table, screen: Callable[[Table], np.ndarray], seed: int) -> dict[str, Rows]:
    """Return the fitted rows with new photos of their people, or without any those that have pairs of their own."""
    roles = roles_of(table)
    if Role.FITTED not in roles:
        return {}
    people = np.where(screen(table), people_of(table), MISSING)
    fitted, new = (np.flatnonzero((roles == role) & (people != MISSING)) for role in (Role.FITTED, Role.NEW_PHOTO))
    fitted = fitted[subsample(len(fitted), _MOST_ENROLLED_PAIR_ROWS, seed)]
    new = new[np.isin(people[new], people[fitted])]
    new = new[place_in_group(people[new]) < PHOTOS_PER_PERSON]
    if len(new) and len(np.unique(people[fitted])) > 1:
        rows = np.union1d(fitted, new[subsample(len(new), _MOST_ENROLLED_PAIR_ROWS, seed)])
    else:
        rows = verification_rows(np.where(roles == Role.FITTED, people, MISSING))
    return {"enrolled_pairs": Rows(table, rows, identities=people[rows])} if len(rows) else {}
