beer_from_scratch:
  run: &game benchmarks/beer_game.py:BeerGame
  seeds: [0]
  stop: {env_step: 100000}
beer_from_base_stock:
  run: *game
  seeds: [0, 1]
  stop: &short {env_step: 20000}
  config:
    run.imitate: script:benchmarks/beer_game.py:base_stock
