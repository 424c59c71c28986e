"""Ranking: which items will a user turn to next?"""
