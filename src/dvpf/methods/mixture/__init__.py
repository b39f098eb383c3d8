"""The mixture funnel: fold the input's Gaussian cells onto each other, and project to where the classes are alike."""

from dvpf.methods.mixture.config import MixtureConfig
from dvpf.methods.mixture.fit import fit, settle
from dvpf.training.planning import Method

METHOD = Method(MixtureConfig, fit, settle)
