"""What ranking and rating share: a log of users and items, and recommendations made from it."""
