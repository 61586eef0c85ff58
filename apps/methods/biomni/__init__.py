"""Biomni-R0: rollouts, rewards, training, serving and promotion, each by the commands of an operator's recipe."""
