foraging:
  run: &near Foraging-2s-8x8-2p-2f-coop-v3
  seeds: [0, 1, 2]
  stop: &steps {env_step: 100000}
# As in the suite, it explores for half of the budget and replays all its steps alike.
foraging_qmix:
  run: lbf_qmix
  seeds: [0, 1, 2]
  stop: *steps
  config:
    env.tasks: [*near]
    policy.collect.epsilon_decay_steps: 50000
    policy.other.replay_buffer: {recency_exponent: 0.0, importance_exponent: 0.0}
rware:
  run: rware_mz
  seeds: [0, 1, 2]
rware_qmix:
  run: rware_qmix
  seeds: [0, 1, 2]
smax_5m_vs_6m:
  run: smax:5m_vs_6m
  seeds: [0]
  stop: &long {env_step: 300000}
smax_10m_vs_11m:
  run: smax:10m_vs_11m
  seeds: [0]
  stop: *long
