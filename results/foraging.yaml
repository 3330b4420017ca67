lbf_sf_mz:
  run: lbf_sf_mz
  seeds: [0, 1, 2]
lbf_mz:
  run: lbf_mz
  seeds: [0, 1, 2]
lbf_ez:
  run: lbf_ez
  seeds: [0, 1, 2]
lbf_sf_q:
  run: lbf_sf_mz
  seeds: [0]
  config:
    policy.type: sf_q
    policy.collect: {epsilon_start: 1, epsilon_decay_steps: 20_000}
    policy.eval.final_episodes: 0
