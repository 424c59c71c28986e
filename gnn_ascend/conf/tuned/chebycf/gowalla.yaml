# @package _global_
# As its authors publish them.
model:
  order: 8
  flatness: 1.5
  rank: 512
  alpha: 0.2
  beta: 0.4
