defaults:
  - interactions
  - _self_
_target_: gnn_ascend.data.own_events.OwnRatings
