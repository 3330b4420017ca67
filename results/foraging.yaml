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
    policy: {q.temperature: 0.01, search.temperature: 2, learn.batch_teams: 48}  # as in zoo/baselines.py
    policy.eval.final_episodes: 0
