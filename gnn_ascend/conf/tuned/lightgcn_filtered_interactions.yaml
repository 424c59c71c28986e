# @package _global_
defaults:
  - lightgcn_interactions
