# Every method has the same steps in all, and about as many evaluations.
fourway_one:
  run: fourway_population
  seeds: [0, 1, 2, 3, 4]
  config: {population.size: 1, policy.eval.eval_freq: 500}
fourway_diversity:
  run: fourway_population
  seeds: [0, 1, 2, 3, 4]
  config: {population.mode: diversity}
