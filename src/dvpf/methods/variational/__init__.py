"""The models whose encoder is trained by alternating gradient steps: DisPF, GenPF, VIB, CLUB and unlinking."""

from dvpf.methods.variational.config import VariationalConfig
from dvpf.methods.variational.fit import fit, settle
from dvpf.training.planning import Method

METHOD = Method(VariationalConfig, fit, settle)
