smac_ez:
  run: smac_ez
  seeds: [0, 1, 2]
smax_qmix:
  run: smac_ez
  seeds: [0]
  config: &qmix
    policy.type: ma_q
    policy.collect: {epsilon_start: 1, epsilon_decay_steps: 20_000}
    policy.eval.final_episodes: 0
smax_2s3z:
  run: smac_ez
  seeds: [0]
  config:
    env.tasks: ["smax:2s3z"]
smax_2s3z_qmix:
  run: smac_ez
  seeds: [0]
  config:
    <<: *qmix
    env.tasks: ["smax:2s3z"]
smax_sizes:
  run: smac_ez
  seeds: [0]
  config:
    env.tasks: ["smax:3m", "smax:5m"]
    env.eval_tasks: ["smax:4m", "smax:8m"]
    policy.eval.eval_freq: 1000
