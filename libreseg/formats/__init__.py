"""File formats: bytes to values and back. Nothing here imports torch."""
