_target_: next_item.NextItem
dim: 32
l2: 0.001
