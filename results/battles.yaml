# The first trial records its datasets under `data`.
battle_features:
  run: smac_offline
  seeds: [0, 1, 2]
  config: &shared
    stages: [collect, pretrain]
    policy.eval.final_episodes: 0
    run.checkpoint_iters: null
battle_sf_mz:
  run: smac_offline
  seeds: [0, 1, 2]
  init: battle_features
  config: {<<: *shared, stages: [offline]}
# Here CQL learns better at a lower rate and with less weight decay than the defaults, and cloning as well either way.
battle_bc:
  run: smac_offline
  seeds: [0, 1, 2]
  config:
    <<: *shared
    stages: [collect, offline]
    policy.type: ma_bc
    offline: &gentle {learning_rate: 0.001, weight_decay: 0.0001}
battle_cql:
  run: smac_offline
  seeds: [0, 1, 2]
  init: battle_features
  config: {<<: *shared, stages: [offline], policy.type: sf_q, policy.q.cql_weight: 0.1, offline: *gentle}
