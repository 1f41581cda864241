"""Plots and the HTML report, drawn from the summaries that a result stores."""
