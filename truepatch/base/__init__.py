"""What every layer needs. It imports nothing else of ours."""
