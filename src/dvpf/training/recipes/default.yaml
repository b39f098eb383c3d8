# Vectors that must still verify get the mixture funnel, at a measured width. Every other case is in linear.yaml.
extends: share
cases:
  - when: {input: vectors, utility: false}
    use:
      latent_share: null
      width: {table: true}
      sizes: {working_ranks: [256, 384]}
      partitions: {most_dimensions: 256}
      projection: {ranks: [192, 288], partitions: [12, 4], step_shares: [1.0, 0.4], moment_steps: 100, whitening: 0.25}
