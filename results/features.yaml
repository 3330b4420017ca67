# It trains on the two halves of the food as two tasks, and then fits w to a reward that it never saw.
transition:
  run: lbf_sf_transfer
  seeds: [0, 1, 2]
  config:
    stages: [collect, pretrain, offline, adapt]
    env.tasks: [Foraging-6x6-2p-3f-coop-v3@west=1, Foraging-6x6-2p-3f-coop-v3@east=1]
    env.eval_tasks: []
    adapt.tasks: [Foraging-6x6-2p-3f-coop-v3@west=1@east=-1]
    data: {quality: expert, expert_score: 0.42}
    policy.features.task_encoder: true
    policy.eval.final_episodes: 0
    run.checkpoint_iters: null
