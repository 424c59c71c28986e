_target_: gin.GIN
dim: 32
layers: 2
dropout: 0.2
input_dropout: 0.0
