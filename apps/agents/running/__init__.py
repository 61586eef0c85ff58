"""Running an agent's turn: model slots, the harness's process, its key, and what it reports."""
