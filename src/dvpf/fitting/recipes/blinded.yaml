# What `default` stands for with --blind.
extends: default
cases:
  - when: {input: vectors, utility: false}
    use:
      start: blinded
      refinement_updates: 0
      width: {roomy_share: 0.8, fallback_share: 0.8}
      sizes: {working_ranks: [256, 320], cells_to_fill: 21}
      projection: {mixture_weight: 20.0, damping: 0.3, mixture_step_length: 0.4, cell_start_weight: 4.5}
