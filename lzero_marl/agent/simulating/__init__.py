"""Planning in copies of the real environment, with the model's prior and value as guides."""
