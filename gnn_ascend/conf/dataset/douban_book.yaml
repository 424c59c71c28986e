# Public Douban book ratings in a heterogeneous network of authors, publishers and years, for rating or ranking.
_target_: gnn_ascend.data.public.PublicInteractions
name: douban_book
train: 0.8
valid: 0.02
verify: true
relations: null
metapaths:
  - user-item-user
  - user-item-publisher-item-user
  - user-item-year-item-user
  - user-item-author-item-user
  - item-user-item
  - item-publisher-item
  - item-year-item
