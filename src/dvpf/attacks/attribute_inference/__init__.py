"""Attribute inference: attackers that read a label from vectors, having learnt from labelled ones.

Importing a module registers its attackers. Of two that tie, the one that was registered first is named.
"""

from dvpf.attacks.attribute_inference import classifiers, blinded, ensembles  # isort: skip

__all__ = ["blinded", "classifiers", "ensembles"]
