"""The look that all figures share, and the figures that any sweep gets."""
