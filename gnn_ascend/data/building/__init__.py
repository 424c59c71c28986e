"""Typed columns become the data types: splits, features and relations."""
