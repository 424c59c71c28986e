# What every node model has. ${deep:A,B} is A for a shipped class that learns labels, and otherwise B.
# ${links:A,B} is A with objective=links. ${depth:N} is the number of fanouts, or N residual layers, or 2 plain ones.
residual: ${deep:true,false}
norm: ${deep:batch,none}
fanouts: null
input_dropout: ${deep:null,0.0}
label_threshold: null
objective: labels
link_negatives: 5
link_temperature: 0.2
