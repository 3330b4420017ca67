gobigger_ez:
  run: gobigger_ez
  seeds: [0, 1, 2]
  config:
    policy.eval.final_episodes: 0
gobigger_t2p3:
  run: gobigger_ez
  seeds: [0]
  stop: {env_step: 4000}
  config:
    env: {tasks: ["gobigger:t2p3"], n_evaluator_episode: 1}
    policy.eval.final_episodes: 0
gobigger_sampled:
  run: gobigger_sampled_ez
  seeds: [0]
  stop: {env_step: 4000}
  config:
    env.n_evaluator_episode: 1
    policy.eval.final_episodes: 0
