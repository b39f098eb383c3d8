# What `default` stands for with --blind.
extends: default
cases:
  - when: {input: vectors, utility: false}
    use:
      start: blinded
      refinement_updates: 0
      # At full rank, made-up sightings lose about 0.7 points more to blinding than real pairs do.
      width: {roomy_share: 0.82, fallback_share: 0.8, usual_estimated_loss: 0.038}
      sizes: {working_ranks: [256, 320], cells_to_fill: 21}
      projection:
        partitions: [8, 4]
        mixture_steps: 150
        mixture_weight: 20.0
        damping: 0.3
        mixture_step_length: 0.4
        cell_start_weight: 4.5
