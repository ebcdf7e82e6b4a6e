"""Plots and the HTML report. Importing a module from here imports Matplotlib."""
