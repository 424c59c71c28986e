"""The public functions. They check their arguments and own the gradients; back ends compute."""
