# Public Yelp ratings in a heterogeneous network of cities and categories, for rating or ranking.
defaults:
  - override /dataset_kind@_global_: yelp_hin
_target_: gnn_ascend.data.public.PublicInteractions
name: yelp_hin
train: 0.8
valid: 0.02
verify: true
relations: null
metapaths:
  - user-item-user
  - user-item-city-item-user
  - user-item-category-item-user
  - item-user-item
  - item-city-item
  - item-category-item
