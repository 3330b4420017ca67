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
    max_env_step: 60000
    env: {tasks: [Foraging-2s-8x8-2p-2f-coop-v3], n_evaluator_episode: 64}
    policy.model.recurrent: true
    policy.eval.eval_freq: 1000
