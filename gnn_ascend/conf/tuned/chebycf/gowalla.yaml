# @package _global_
# With the general defaults, these are the settings that its authors publish.
model:
  rank: 512
