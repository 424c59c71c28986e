# Your own table of ratings. It has the keys of `interactions`, but a model that can predict ratings always does.
defaults:
  - interactions
  - _self_
_target_: gnn_ascend.data.own_events.OwnRatings
