# What `default` stands for with a label to keep or with images: the papers' models, with losses of our own added.
# Cases apply from top to bottom, and a later one overrides an earlier one.
cases:
  # A label to keep: a small sampled code.
  - when: {utility: true}
    use:
      latent_dim: 16
      iterations: 1500
      dropout: 0.1
      latent_noise: false
      adversarial_every: 2
      weights:
        output_adversary: 0.1
        leakage: {floored_cross_entropy: 1.0, hsic: 100.0}
  - when: {utility: true, model: dispf}
    use:
      initial_log_variance: 0.0
      weights: {bottleneck: 0.02}
  - when: {utility: true, model: dispf, input: [vectors, images]}
    use:
      weights: {leakage: {floored_cross_entropy: 1.0, whitened_mmd: 100.0}}
  - when: {utility: true, model: genpf}
    use:
      weights: {kl: 0.05, generator: 0.05, latent_adversary: 0.05, leakage: {whitened_mmd: 100.0}}
  - when: {model: [vib, club]}
    use: {latent_dim: 64, learned_prior: false, initial_log_variance: 0.0}
  - when: {model: club}
    use:
      weights: {leakage: {conditional_hsic: 100.0}}
  - when: {model: vib}
    use:
      weights: {leakage: {}}

  # Images.
  - when: {input: images}
    use: {batch_size: 128, iterations: 2000, channels: [32, 64], learning_rate: 0.002, adversarial_every: 4}
  - when: {input: [images, backbone], utility: false}
    use:
      latent_dim: 16
      latent_noise: false
  - when: {input: [images, backbone], utility: false, model: dispf}  # the pixels' loss pays for S unless outweighed
    use:
      alpha_start: null
      initial_log_variance: 0.0
      weights: {distortion: 0.02, bottleneck: 0.02, leakage: {floored_cross_entropy: 30.0, mmd: 300.0}}
  - when: {input: images, utility: false, model: dispf}
    use:
      weights: {leakage: {floored_cross_entropy: 30.0, whitened_mmd: 300.0}}
  - when: {input: images, model: genpf}
    use:
      iterations: 1800
      weights: {distortion: 0.02, kl: 2.0, generator: 1.0, latent_adversary: 1.0, leakage: {whitened_mmd: 3000.0}}
  - when: {input: backbone, model: genpf}  # its batches are too small to whiten
    use:
      weights: {distortion: 0.02, kl: 2.0, generator: 1.0, latent_adversary: 1.0, leakage: {mmd: 3000.0}}
  - when: {input: [images, backbone], model: genpf, utility: true}
    use:
      weights: {distortion: 20.0}
  - when: {input: backbone}
    use: {batch_size: 32, iterations: 300, encoder_hidden: [], adversarial_every: 4}

  # Identity is hidden, and a label is kept.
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
