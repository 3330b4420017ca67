# lzero-marl sweep examples/planner_vs_qmix.yaml --out runs/compare --local
# lzero-marl report runs/compare --out compare.html
planner:
  run: lbf_mz
  seeds: [0, 1, 2]
  config: &shared
    run.method: MuZero
    env.tasks: {grid_search: [[Foraging-8x8-2p-2f-coop-v3], [cn-3]]}
    policy.eval.eval_freq: 250
qmix:
  run: lbf_qmix
  seeds: [0, 1, 2]
  config: {<<: *shared, run.method: QMIX}
