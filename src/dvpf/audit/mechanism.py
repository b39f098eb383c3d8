"""What an audit records of the funnel that it measured."""

from dvpf.audit.facts import FunnelFacts
from dvpf.decoding import Decoder
from dvpf.models.release import FunnelBase
from dvpf.releasing import method_of, stamp_of


def describe(funnel: FunnelBase, decoder: Decoder | None = None) -> FunnelFacts:
    config = funnel.config
    settings = {name: getattr(config, name) for name in ("latent_dim", "release", "epsilon", "delta")}
    origin = {**config.provenance, "model": method_of(funnel)} if config.provenance else {}
    maker = stamp_of(funnel) if decoder is None else decoder.stamp()
    return FunnelFacts(**maker["funnel"], **settings, **origin)
