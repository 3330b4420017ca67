# torch without CUDA. Create this with conda, mamba or micromamba, activate it, and run `pip install .`
name: lzero-marl
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.11
  - pip
  - numpy<2
  - pytorch-cpu>=2.6,<2.13
