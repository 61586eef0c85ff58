"""How an attempt proceeds and is judged: pure functions of the plan and the saved results."""
