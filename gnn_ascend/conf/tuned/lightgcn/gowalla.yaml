# @package _global_
model:
  popularity: 1.0
