"""The linear funnel: a projection that matches the classes' moments, refined against the neighbour vote."""

from dvpf.methods.linear.config import LinearConfig
from dvpf.methods.linear.fit import fit, settle
from dvpf.training.planning import Method

METHOD = Method(LinearConfig, fit, settle)
