"""Waiting for any mix of experiments, campaign attempts and Tasks, as `sciencediscovery wait` does."""
