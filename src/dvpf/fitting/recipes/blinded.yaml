# What `default` stands for with --blind.
extends: default
cases:
  - when: {input: vectors, utility: false}
    use:
      start: blinded
      refinement_updates: 0
      # Widths come in steps of one number for each block, so the narrowest within 3 points would lose clearly less.
      width: {roomy_share: 0.8, fallback_share: 0.8, usual_estimated_loss: 0.035}
      sizes: {working_ranks: [256, 320], cells_to_fill: 21}
      projection: {mixture_weight: 20.0, damping: 0.3, mixture_step_length: 0.4, cell_start_weight: 4.5}
