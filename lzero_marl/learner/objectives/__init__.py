"""What an update minimises: MuZero's losses, Q-learning's, and those that learn reward features."""
