"""From timed steps to a decision: samples, pairs, guards, and the checks that a gain must survive."""
