_target_: optuna.samplers.TPESampler
seed: 0
n_startup_trials: 10
n_ei_candidates: 24
multivariate: false
