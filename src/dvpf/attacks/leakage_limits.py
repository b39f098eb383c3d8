# TEMPORARY
# ruff: noqa: F401, RUF100
from dvpf.attacks.limits import allowed_score as allowed_score
from dvpf.attacks.limits import judge_attack as judge_reading
from dvpf.attacks.limits import judge_combination as judge_combination
from dvpf.attacks.limits import judge_linked as judge_linked
from dvpf.attacks.limits import judge_number as judge_number
