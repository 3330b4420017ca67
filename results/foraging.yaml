lbf_sf_mz:
  run: lbf_sf_mz
  seeds: [0, 1, 2]
