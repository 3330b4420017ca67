# The first trial records its datasets under `data`.
battle_features:
  run: smac_offline
  seeds: [0]
  config: &shared
    stages: [collect, pretrain]
    policy.eval.final_episodes: 0
    run.checkpoint_iters: null
battle_sf_mz:
  run: smac_offline
  seeds: [0]
  init: battle_features
  config: {<<: *shared, stages: [offline]}
