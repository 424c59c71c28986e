# Public Amazon ratings in a heterogeneous network of brands, categories and views, for rating or ranking.
_target_: gnn_ascend.data.public.PublicInteractions
name: amazon_hin
train: 0.8
valid: 0.02
verify: true
relations: null
metapaths:
  - user-item-user
  - user-item-brand-item-user
  - user-item-category-item-user
  - user-item-view-item-user
  - item-user-item
  - item-brand-item
  - item-category-item
  - item-view-item
