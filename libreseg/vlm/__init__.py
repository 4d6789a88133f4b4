"""Prompted models, which take their classes as words."""
