from trainer.cli.leaderboard import TrialGroup


def setting(*values, failed=0, sign=1):
    return TrialGroup([], [{"valid/m": value} for value in values], len(values) + failed, "m", sign)


def test_the_best_mean_wins_over_the_luckiest_seed_and_over_survivors():
    steady, lucky, survivor = setting(0.5, 0.6, 0.7), setting(0.1, 0.9, 0.2), setting(0.95, failed=2)
    assert max([lucky, survivor, steady], key=TrialGroup.sort_key) is steady
    assert steady.describe() == "0.6000 ± 0.1000 over 3 seeds" and lucky.median_trial() == {"valid/m": 0.2}
    assert setting(1, 2, sign=-1).sort_key() > setting(0, 4, sign=-1).sort_key()
