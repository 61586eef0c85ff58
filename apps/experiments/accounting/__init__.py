"""Groups of experiments as tables, the hours that a Project has used, and its cap on them."""
