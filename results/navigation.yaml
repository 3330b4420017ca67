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
  config: {<<: *offline, policy.type: ma_bc, policy.algorithm: benchmarks/optimistic.py:CLONING}
navigation_cql:
  run: navigation_sf_offline
  seeds: [0, 1, 2]
  config:
    <<: *offline
    policy: &cql {type: sf_q, algorithm: benchmarks/optimistic.py:SF_Q, q.cql_weight: 0.1}

# Record the data of a poor policy first, with this command for cn-2 and for cn-4:
#   lzero-marl collect lbf_mz policy.type=ma_q --task cn-4 --quality medium --until 1 --max-env-step 3000 \
#       --episodes 1000 --out data
poor_sf_mz:
  run: navigation_sf_offline
  seeds: [0, 1, 2]
  config: &poor {<<: *offline, data.quality: medium}
poor_cql:
  run: navigation_sf_offline
  seeds: [0, 1, 2]
  config: {<<: *poor, policy: *cql}
