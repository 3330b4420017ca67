lbf_sf_mz:
  run: lbf_sf_mz
  seeds: [0, 1, 2]
lbf_mz:
  run: lbf_mz
  seeds: [0, 1, 2]
lbf_ez:
  run: lbf_ez
  seeds: [0, 1, 2]
