"""Output folders: choosing one, owning it, and writing predictions into it."""
