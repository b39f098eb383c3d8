"""The blinded funnel: fold and project towards one Gaussian, then cut Z into blocks and drop each block's sign."""

from dvpf.methods.blinded.config import BlindedConfig
from dvpf.methods.blinded.fit import fit, settle
from dvpf.training.planning import Method

METHOD = Method(BlindedConfig, fit, settle)
