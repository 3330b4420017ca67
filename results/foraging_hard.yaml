lbf_15x15_3p_5f:
  run: lbf_ez
  seeds: [0, 1, 2]
  stop: {env_step: 96_000}
  config:
    env.tasks: [Foraging-15x15-3p-5f-v3]
    policy.learn: {lr_schedule: cosine, lr_decay_iters: 6000}
    policy.eval.eval_freq: 1000
lbf_15x15_4p_3f:
  run: lbf_ez
  seeds: [0]
  stop: {env_step: 128_000}
  config:
    env.tasks: [Foraging-15x15-4p-3f-v3]
    policy.learn: {lr_schedule: cosine, lr_decay_iters: 8000}
    policy.eval.eval_freq: 1000
lbf_2s:
  run: lbf_ez
  seeds: [0]
  stop: {env_step: 256_000}
  config:
    env.tasks: [Foraging-2s-8x8-2p-2f-coop-v3]
    policy.learn: {lr_schedule: cosine, lr_decay_iters: 16_000}
    policy.eval.eval_freq: 1000
