"""`sweep`, and the experiment files that it reads."""
