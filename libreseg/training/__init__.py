"""Training semantic models: one loop, and a recipe for each family."""
