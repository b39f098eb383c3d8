# The mixture funnel, with a share of the rank as its width. `default` falls back on it for rows that do not verify.
# It is also what `default` stands for in a recipe of format 2, so its values never change.
extends: linear
cases:
  - when: {input: vectors, utility: false, model: null}
    use: {model: mixture}
  - when: {input: vectors, utility: false}
    use:
      start: mixture
      rows_per_person: 3  # a cell that holds many rows of one person would fold that person's identity away
      refinement_updates: 600
      iterations: 200  # for the decoder and the classifier; the encoder takes no step
      batch_size: 256
      encoder_learning_rate: null
      weights: {close_pairs: 0.0, leakage: {}}
  - when: {input: vectors, utility: false, model: genpf}
    use: {iterations: 1500, batch_size: 512, warmup_share: 0.0}
