"""Data sets, models and their configs. They share one package so that users keep `data`, `models` and `conf`."""
