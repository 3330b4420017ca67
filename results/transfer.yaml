# The first trials record their datasets under `data`. Both methods with psi start from the same learned features.
features:
  run: lbf_sf_transfer
  seeds: [0, 1, 2]
  config: &shared
    stages: [collect, pretrain]
    policy.eval.final_episodes: 0
    run.checkpoint_iters: null
offline_sf_mz:
  run: lbf_sf_transfer
  seeds: [0, 1, 2]
  init: features
  config: {<<: *shared, stages: [offline]}
# Here CQL learns better at a lower rate and with less weight decay than the defaults, and cloning as well either way.
offline_cql:
  run: lbf_sf_transfer
  seeds: [0, 1, 2]
  init: features
  config:
    <<: *shared
    stages: [offline]
    policy: {type: sf_q, algorithm: benchmarks/optimistic.py:SF_Q, q.cql_weight: 0.1}
    offline: &gentle {learning_rate: 0.001, weight_decay: 0.0001}
offline_bc:
  run: lbf_sf_transfer
  seeds: [0, 1, 2]
  config:
    <<: *shared
    stages: [collect, offline]
    policy: {type: ma_bc, algorithm: benchmarks/optimistic.py:CLONING}
    offline: *gentle
# A task that the offline team plays badly, learned by fine-tuning and from nothing.
larger_fine_tuned:
  run: lbf_sf_transfer
  seeds: [0, 1, 2]
  init: offline_sf_mz
  config:
    <<: *shared
    stages: [adapt, online]
    max_env_step: 12000
    env.eval_tasks: []
    online.tasks: [Foraging-10x10-3p-3f-coop-v3]
larger_from_nothing:
  run: Foraging-10x10-3p-3f-coop-v3
  seeds: [0, 1, 2]
  config:
    max_env_step: 48000
    policy.eval: {final_episodes: 0, eval_freq: 400}
