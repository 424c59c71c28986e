_target_: edge_classes.EdgeTable
path: null
