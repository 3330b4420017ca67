# Run from the checkout, since a task here is a file of it.
cue_memory:
  run: lbf_mz
  seeds: [0, 1, 2]
  config: &cue
    max_env_step: 48000
    env.tasks: [benchmarks/cue.py:Cue]
    policy.model.recurrent: true
    policy.collect.n_sample: 256
    policy.eval.eval_freq: 500
cue_no_memory:
  run: lbf_mz
  seeds: [0, 1, 2]
  config: {<<: *cue, policy.model.recurrent: false}
foraging_memory:
  run: lbf_ez
  seeds: [0, 1, 2]
  config: &near
    max_env_step: 100000
    env: {tasks: [Foraging-2s-8x8-2p-2f-coop-v3], n_evaluator_episode: 64}
    policy.model.recurrent: true
    policy.eval.eval_freq: 1250
foraging_qmix_memory:
  run: lbf_qmix
  seeds: [0, 1, 2]
  config: *near

speaker_shared:
  run: lbf_mz
  seeds: [0, 1, 2]
  config: &speaker
    max_env_step: 20000
    env.tasks: [mpe2.simple_speaker_listener_v4:parallel_env]
    policy.eval.eval_freq: 500
speaker_unshared:
  run: lbf_mz
  seeds: [0, 1, 2]
  config: {<<: *speaker, policy.model.shared: false}
rware:
  run: rware_mz
  seeds: [0, 1, 2]
rware_qmix:
  run: rware_qmix
  seeds: [0, 1, 2]

smax_5m_vs_6m:
  run: smac_mz
  seeds: [0]
  config: &long
    max_env_step: 300000
    env.tasks: ["smax:5m_vs_6m"]
    policy: {collect.n_sample: 256, learn.weight_decay: 0.05}
smax_10m_vs_11m:
  run: smac_mz
  seeds: [0]
  config: {<<: *long, env.tasks: ["smax:10m_vs_11m"]}
