"""The log, TensorBoard and progress."""
