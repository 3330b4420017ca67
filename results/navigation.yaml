# `data` must hold, or link to, the dataset folder of ODIS.
navigation_sf_mz:
  run: navigation_sf_offline
  seeds: [0, 1, 2]
  config: &offline
    stages: [offline]
    policy.eval.final_episodes: 0
    run.checkpoint_iters: null
navigation_bc:
  run: navigation_sf_offline
  seeds: [0, 1, 2]
  config: {<<: *offline, policy.type: ma_bc}
navigation_cql:
  run: navigation_sf_offline
  seeds: [0, 1, 2]
  config: {<<: *offline, policy.type: sf_q, policy.q.cql_weight: 0.1}
