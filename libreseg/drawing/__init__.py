"""Pictures for people to look at: overlays and charts. It takes plain arrays, and knows nothing of tasks."""
