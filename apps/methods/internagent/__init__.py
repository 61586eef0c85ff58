"""InternAgent 1.5. We keep the graphs and do the arithmetic of the search; its agents plan and write."""
