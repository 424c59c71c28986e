_target_: edge_classes.EdgeClassifier
dim: 16
