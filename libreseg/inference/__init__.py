"""From RGB frames to maps: geometry, the pipeline, and a decoder per task."""
