beer_from_scratch:
  run: &game benchmarks/beer_game.py:BeerGame
  seeds: [0, 1, 2]
  stop: {env_step: 100000}
beer_from_base_stock:
  run: *game
  seeds: [0, 1, 2]
  stop: &short {env_step: 20000}
  config:
    run.imitate: script:benchmarks/beer_game.py:base_stock
beer_from_a_poor_rule:
  run: *game
  seeds: [0, 1, 2]
  stop: *short
  config:
    run.imitate: script:benchmarks/beer_game.py:too_much
