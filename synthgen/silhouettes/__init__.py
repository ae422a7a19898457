"""Procedural cue-conflict stimuli."""
