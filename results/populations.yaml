# Every method has the same steps in all, and about as many evaluations.
fourway_one:
  run: fourway_population
  seeds: [0, 1, 2, 3, 4]
  config: {population.size: 1, policy.eval.eval_freq: 500}
fourway_more_data:
  run: fourway_population
  seeds: [0, 1, 2, 3, 4]
  config: {population.size: 1, policy.collect.n_sample: 640}
fourway_sharing:
  run: fourway_population
  seeds: [0, 1, 2, 3, 4]
  config: {population.mode: sharing}
fourway_diversity:
  run: fourway_population
  seeds: [0, 1, 2, 3, 4]
  config: {population.mode: diversity}
fourway_curiosity:
  run: fourway_population
  seeds: [0, 1, 2, 3, 4]
  config: {population.mode: curiosity}

pendulum_one:
  run: gym:Pendulum-v1
  seeds: [0, 1, 2]
  config: &pendulum {max_env_step: 10000, env.n_evaluator_episode: 8, policy.eval.eval_freq: 500}
pendulum_more_data:
  run: gym:Pendulum-v1
  seeds: [0, 1, 2]
  config: {<<: *pendulum, policy.eval.eval_freq: 100, policy.collect.n_sample: 640}
pendulum_sharing:
  run: gym:Pendulum-v1
  seeds: [0, 1, 2]
  config: {<<: *pendulum, policy.eval.eval_freq: 100, population.size: 5, population.mode: sharing}
pendulum_diversity:
  run: gym:Pendulum-v1
  seeds: [0, 1, 2]
  config: {<<: *pendulum, policy.eval.eval_freq: 100, population.size: 5, population.mode: diversity}
pendulum_curiosity:
  run: gym:Pendulum-v1
  seeds: [0, 1, 2]
  config: {<<: *pendulum, policy.eval.eval_freq: 100, population.size: 5, population.mode: curiosity}
