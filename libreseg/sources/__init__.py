"""From whatever a user passes as a source to upright RGB frames."""
