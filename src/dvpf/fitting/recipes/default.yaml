# Vectors that must still verify get the mixture funnel, at a measured width. Every other case is in linear.yaml.
extends: share
cases:
  - when: {input: vectors, utility: false}
    use:
      latent_share: null
      width: {table: true}
      sizes: {working_ranks: [256, 384]}
      partitions: {most_dimensions: 160}
      projection: {partitions: [6, 6], mixture_steps: 100, moment_steps: 100, whitening: 0.25}
