"""Rating: how much will a user like an item?"""
