cartpole:
  run: gym:CartPole-v1
  seeds: [0, 1, 2]
  stop: &short {env_step: 20000}
pendulum:
  run: gym:Pendulum-v1
  seeds: [0, 1, 2]
  stop: *short
