"""The `libreseg` command."""
