"""The names of a run's networks, which are also its subfolders, with their symbols in the papers."""

ENCODER = "encoder"  # φ
DECODER = "utility_decoder"  # θ
CLASSIFIER = "sensitive_classifier"  # ξ
GENERATOR = "generator"  # varphi
PRIOR = "prior_generator"  # ψ
LATENT_DISCRIMINATOR = "latent_discriminator"  # η
OUTPUT_DISCRIMINATOR = "output_discriminator"  # ω
LABEL_DISCRIMINATOR = "label_discriminator"  # τ

AUXILIARY = (DECODER, CLASSIFIER, GENERATOR, PRIOR, LATENT_DISCRIMINATOR, OUTPUT_DISCRIMINATOR, LABEL_DISCRIMINATOR)

LEAKAGE_LOSS = "leakage_loss"  # a user's own: a function, or a module that may have weights

ATTACHED_AUDIT = "audit.json"  # the file beside them that `dvpf audit --attach` writes
