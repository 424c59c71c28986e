# @package _global_
defaults:
  - override /model: lightgcn_filtered
