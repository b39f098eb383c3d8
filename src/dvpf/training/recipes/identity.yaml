# What `default` means when identity is hidden and a label is kept.
extends: linear
model: unlink
cases:
  - when: {model: unlink}
    use:
      latent_dim: null  # one less than the label's classes
      initial_log_variance: 0.0
      learned_prior: false
      rows_per_person: 10
      weights: {bottleneck: 0.25, leakage: {conditional_hsic: 100.0}}  # the last is for further --sensitive columns
  - when: {model: unlink, input: vectors}
    use:
      encoder_hidden: [512]
      decoder_hidden: []
      dropout: 0.0
      input_noise: 0.6  # or the encoder learns the training people by heart
      learning_rate: 0.003
