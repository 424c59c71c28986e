"""Node classification, on the whole graph or on sampled blocks."""
