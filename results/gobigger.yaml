gobigger_mz:
  run: gobigger_mz
  seeds: [0, 1, 2]
  config: &shared
    policy.eval.final_episodes: 0
gobigger_qmix:
  run: gobigger_qmix
  seeds: [0, 1, 2]
  config: *shared
