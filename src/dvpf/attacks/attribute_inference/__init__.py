"""Attribute inference: attackers that read a label from vectors, having learnt from labelled ones.

Importing a module registers its attackers. Of two that tie, the one that was registered first is named.
"""

from dvpf.attacks.attribute_inference import classifiers, sign_free, sign_sums, ensembles  # isort: skip

__all__ = ["classifiers", "ensembles", "sign_free", "sign_sums"]
