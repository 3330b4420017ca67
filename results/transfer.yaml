# The first trials record their datasets under `data`. Both methods with psi start from the same learned features.
features:
  run: lbf_sf_transfer
  seeds: [0, 1, 2]
  config: &shared
    stages: [collect, pretrain]
    data.quality: {grid_search: [medium, expert]}
    policy.eval.final_episodes: 0
    run.checkpoint_iters: null
offline_sf_mz:
  run: lbf_sf_transfer
  seeds: [0, 1, 2]
  init: features
  config: {<<: *shared, stages: [offline]}
offline_cql:
  run: lbf_sf_transfer
  seeds: [0]
  init: features
  config: {<<: *shared, stages: [offline], policy.type: sf_q, policy.q.cql_weight: 0.1}
offline_bc:
  run: lbf_sf_transfer
  seeds: [0, 1, 2]
  config: {<<: *shared, stages: [collect, offline], policy.type: ma_bc}

# Two source rewards, then a new mix of them from 20 episodes.
adapted:
  run: lbf_sf_transfer
  seeds: [0, 1, 2]
  config:
    <<: *shared
    stages: [collect, pretrain, offline, adapt]
    data.quality: expert
    data.expert_score: 0.42
    env.tasks: [Foraging-6x6-2p-3f-coop-v3@west=1, Foraging-6x6-2p-3f-coop-v3@east=1]
    env.eval_tasks: []
    adapt.tasks: [Foraging-6x6-2p-3f-coop-v3@west=1@east=-1, Foraging-6x6-2p-3f-coop-v3@west=-1@east=1]

# Fine-tuning on a larger team, against training on it from scratch.
fine_tuned:
  run: lbf_sf_transfer
  seeds: [0, 1, 2]
  init: offline_sf_mz
  config:
    <<: *shared
    stages: [online]
    data.quality: {grid_search: [medium]}
    env: {eval_tasks: [], n_evaluator_episode: 200, evaluator_env_num: 50}
from_scratch:
  run: lbf_sf_mz
  seeds: [0, 1, 2]
  stop: {env_step: 40_000, return_mean: 0.95}
  config:
    env: {tasks: [Foraging-5x5-4p-2f-coop-v3], eval_tasks: [], eval_rewards: [], n_evaluator_episode: 200, evaluator_env_num: 50}
    policy.task_vectors: [{west: 1, east: 1}]
    policy.eval: {eval_freq: 400, final_episodes: 0}
