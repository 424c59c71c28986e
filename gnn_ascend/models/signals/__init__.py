"""The signals whose weighted sum is a ranking score, one to a file. `signal.py` says what a signal must define."""
