"""Training on several ranks: their communication, and one class for each way to divide the work among them."""
