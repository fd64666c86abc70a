"""The leaderboard, made from records and nothing else."""
