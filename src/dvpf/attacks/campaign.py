# TEMPORARY
# ruff: noqa: F401, RUF100
from dvpf.attacks.suite import QUICK as QUICK
from dvpf.attacks.suite import ROW_HUNGRY as ROW_HUNGRY
from dvpf.attacks.suite import SIDE as SIDE
from dvpf.attacks.suite import SIGN_SUMS as SIGN_SUMS
from dvpf.attacks.suite import AttackSuite as Campaign
from dvpf.attacks.suite import attack as attack
from dvpf.attacks.suite import cross_validated as cross_validated
from dvpf.attacks.suite import every_attacker as every_attacker
