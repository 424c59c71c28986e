"""The public operators. They check their arguments and define the gradients, and leave the arithmetic to a back end."""
