"""Ranking: which items will a user want?"""
