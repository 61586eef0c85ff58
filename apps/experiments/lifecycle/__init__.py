"""An experiment from its submission to its end: storing it, sending it, polling it and settling it."""
