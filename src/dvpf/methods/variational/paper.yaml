# The papers' algorithms: every step, a sampled release, latent noise, dropout and the alpha schedule.
# Cases apply from top to bottom, and a later one overrides an earlier one.
dropout: 0.1
batch_size: 128
cases:
  - when: {model: dispf}
    use:
      weights: {distortion_reduction: mean, leakage: {cross_entropy: 1.0}}

  # The papers leave the scales open. These make alpha 0.1, 1 and 10 span the trade-off for embeddings.
  - when: {input: vectors, utility: false}
    use: {start: principal, latent_share: 1.0}
  - when: {input: vectors, utility: false, model: dispf}
    use:
      iterations: 1500
      initial_log_variance: 0.0
      learning_rate: 0.003
      encoder_learning_rate: 0.001
      weights: {distortion: 0.07, latent_adversary: 0.1}
  - when: {input: vectors, utility: false, model: genpf}
    use:
      iterations: 1000
      weights: {distortion: 2.0}

  - when: {model: [vib, club]}
    use: {latent_dim: 64, learned_prior: false, latent_noise: false, initial_log_variance: 0.0}
  - when: {model: club}
    use:
      weights: {leakage: {cross_entropy: 1.0}}
  - when: {model: [dispf, genpf], input: [images, backbone]}
    use: {latent_dim: 16}
  - when: {input: backbone}
    use: {batch_size: 32, iterations: 300, encoder_hidden: []}
