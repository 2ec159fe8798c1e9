"""Logged transitions, the behaviors that collect them, and the log reader."""
