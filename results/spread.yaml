spread_ez:
  run: spread_ez
  seeds: [0, 1, 2]
spread_qmix:
  run: spread_ez
  seeds: [0]
  config:
    policy.type: ma_q
    policy.collect: {epsilon_start: 1, epsilon_decay_steps: 20_000}
    policy.eval.final_episodes: 0
spread_4: &short
  run: spread_ez
  seeds: [0, 1, 2]
  stop: {env_step: 48_000}
  config: &larger
    env.tasks: [spread-4]
    policy.learn.lr_decay_iters: 3000
    policy.eval: {eval_freq: 1000, final_episodes: 0}
spread_5:
  <<: *short
  config: {<<: *larger, env.tasks: [spread-5]}
