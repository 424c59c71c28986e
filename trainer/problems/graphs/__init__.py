"""Graph classification and regression: a class, several labels or a number for each whole graph."""
