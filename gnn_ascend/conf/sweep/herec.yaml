# @package _global_
defaults:
  - /parts/search
  - override /model: herec
hydra:
  sweeper:
    params:
      model.fusion: choice(simple, personal, nonlinear)
      model.l2_user_bias: tag(log, interval(1, 30))
      model.l2_item_bias: tag(log, interval(1, 30))
      model.l2_factors: tag(log, interval(2, 100))
      model.l2_pairing: tag(log, interval(2, 300))
      model.l2_fusion: tag(log, interval(1, 100))
