# Chapter 11 on real data: Thompson sampling, valued from the Open Bandit log of random choices.
log_file: "{data}/open_bandit_random.csv.gz"
policy_file: "{data}/open_bandit_bts_policy.csv"
columns: {state: position, action: item_id, reward: click, behavior_prob: propensity_score}
gamma: 1.0
reward_range: [0.0, 1.0]
train_steps: 1000
