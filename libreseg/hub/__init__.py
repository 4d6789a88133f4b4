"""From a model's name to its checkpoint: the catalogue, downloads and file layouts."""
