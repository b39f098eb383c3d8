# A DisPF for small images that are to be released as images, with --decoded. It opposes the attribute less hard than
# `default` does and lets more of the image through, so audit it.
extends: variational
cases:
  - when: {input: images, utility: false, model: dispf}
    use:
      steps: [1]
      iterations: 1400
      learned_prior: false
      weights: {bottleneck: 0.004, leakage: {floored_cross_entropy: 3.0, whitened_mmd: 100.0}}
