"""The kinds of data that a model can take and give."""
