"""From frames to results: what a segmenter is, and the pipeline that makes one of a query network."""
