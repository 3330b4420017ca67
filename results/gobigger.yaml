gobigger_ez:
  run: gobigger_ez
  seeds: [0, 1, 2]
  config:
    policy.eval.final_episodes: 0
