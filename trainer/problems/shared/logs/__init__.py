"""What ranking and rating share: the interactions of users and items, and recommendations made from them."""
