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
