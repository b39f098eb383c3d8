# TEMPORARY
# ruff: noqa: F401, RUF100
from dvpf.attacks.suite import votes_of_other_people as votes_of_other_people
