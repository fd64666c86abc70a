"""From a claim and an oracle to scores, with numpy alone."""
