# How the papers' models are trained. Their own settings are the defaults of their configs: see `paper_settings`
# in models/dispf.py and its siblings. Cases apply from top to bottom, and a later one overrides an earlier one.
batch_size: 128
cases:
  - when: {input: vectors, utility: false}
    use: {latent_share: 1.0}
  - when: {input: vectors, utility: false, model: dispf}
    use: {iterations: 1500, learning_rate: 0.003, encoder_learning_rate: 0.001}
  - when: {input: vectors, utility: false, model: genpf}
    use: {iterations: 1000}
  - when: {input: backbone}
    use: {batch_size: 32, iterations: 300, encoder_hidden: []}
