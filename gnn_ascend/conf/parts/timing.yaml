# The signals that add to a ranking score. Validation chooses those that are auto; 0 turns one off.
recency: auto
recency_half_life: auto
trend: auto
trend_half_life: auto
bias_share: auto
new_user_half_life: auto
repeat: auto
repeat_half_life: auto
content: auto
content_half_life: auto
cold_start: auto
