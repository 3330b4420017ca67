spread_ez:
  run: spread_ez
  seeds: [0, 1, 2]
