_target_: one_hop.OneHop
dim: 16
