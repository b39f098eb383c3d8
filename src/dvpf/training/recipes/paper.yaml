# The papers' algorithms: every step, a sampled release, latent noise, dropout and the alpha schedule.
# The papers leave the scale of the distortion open; these weights make alpha 0.1, 1 and 10 span the trade-off.
model: dispf
alpha: 1.0
release: sample
dropout: 0.1
iterations: 3000
cases:
  - when: {input: vectors, utility: false}
    use: {start: principal, latent_share: 0.67}
  - when: {model: dispf}
    use:
      weights: {distortion_reduction: mean, leakage: {cross_entropy: 1.0}}
  - when: {model: [vib, club]}
    use: {latent_dim: 64, learned_prior: false, latent_noise: false, initial_log_variance: 0.0}
  - when: {model: club}
    use:
      weights: {leakage: {cross_entropy: 1.0}}
  - when: {model: genpf, utility: false, input: vectors}
    use:
      weights: {distortion: 2.0}
  - when: {model: [dispf, genpf], input: [images, backbone]}
    use: {latent_dim: 16}
  - when: {input: images}
    use: {batch_size: 128}
  - when: {input: backbone}
    use: {batch_size: 32, iterations: 300, encoder_hidden: []}
