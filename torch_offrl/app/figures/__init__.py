"""Figures. An experiment with claims has a module of its name here, with `draw(evidence)`."""
