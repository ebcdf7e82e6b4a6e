"""Results for people: sentences, plots and the HTML report."""
