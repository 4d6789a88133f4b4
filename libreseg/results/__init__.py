"""What a prediction returns, and drawing and saving it."""
