battle_default:
  run: &battle smax:5m_vs_6m
  seeds: [0, 1, 2]
  stop: &two_minutes {seconds: 120}
battle_expert_iteration:
  run: *battle
  seeds: [0, 1, 2]
  stop: *two_minutes
  config: &simulator
    policy.search.model: simulator
connect_four_default:
  run: &game pettingzoo.classic.connect_four_v3:env
  seeds: [0, 1, 2]
  stop: *two_minutes
connect_four_expert_iteration:
  run: *game
  seeds: [0, 1, 2]
  stop: *two_minutes
  config: *simulator
