"""Other libraries' environments as tasks: the user's own PettingZoo `ParallelEnv`. Nothing here imports PettingZoo."""
