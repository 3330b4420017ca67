"""The files that hold recorded episodes."""
