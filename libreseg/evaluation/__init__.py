"""Scoring a model or saved predictions against a dataset, checking a dataset, and reporting."""
