# TEMPORARY
# ruff: noqa: F401, RUF100
from dvpf.attacks.suite import best_labeller as best_labeller
from dvpf.attacks.suite import label_scores as label_scores
from dvpf.attacks.suite import one_class_per_person as one_class_per_person
