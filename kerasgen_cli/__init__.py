"""The `kerasgen` command."""
