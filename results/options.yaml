# Run from the checkout, since a task here is a file of it.
cue_memory:
  run: &cue benchmarks/cue.py:Cue
  seeds: [0, 1, 2]
  stop: &steps {env_step: 48000}
cue_no_memory:
  run: *cue
  seeds: [0, 1, 2]
  stop: *steps
  config: {policy.model.recurrent: false}
speaker_shared:
  run: &speaker mpe2.simple_speaker_listener_v4:parallel_env
  seeds: [0, 1, 2]
  stop: &short {env_step: 20000}
speaker_unshared:
  run: *speaker
  seeds: [0, 1, 2]
  stop: *short
  config: {policy.model.shared: false}
# The same run with no bonus is in hard.yaml.
rware_novelty:
  run: rware_mz
  seeds: [0, 1, 2]
  config: {policy.learn.novelty_weight: 0.05}
battle_own_views:
  run: &battle smax:3m
  seeds: [0, 1, 2]
  stop: *steps
battle_global_state:
  run: *battle
  seeds: [0, 1, 2]
  stop: *steps
  config: {env.global_state: true}
