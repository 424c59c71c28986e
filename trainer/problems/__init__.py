"""One folder for each problem: its task, its evaluator, its predictor, and the `Problem` that names them."""
