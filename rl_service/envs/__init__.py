"""Gymnasium and TF-Agents environments behind one flat interface."""
