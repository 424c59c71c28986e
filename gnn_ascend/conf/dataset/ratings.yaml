defaults:
  - interactions
  - _self_
relations: {}
metapaths: []
