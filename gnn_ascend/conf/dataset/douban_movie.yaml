# Public Douban film ratings in a heterogeneous network of directors, actors and types, for rating or ranking.
_target_: gnn_ascend.data.public.PublicInteractions
name: douban_movie
train: 0.8
valid: 0.02
verify: true
relations: null
metapaths:
  - user-item-user
  - user-item-director-item-user
  - user-item-actor-item-user
  - user-item-type-item-user
  - item-user-item
  - item-director-item
  - item-actor-item
  - item-type-item
