"""What a prediction returns: values only."""
