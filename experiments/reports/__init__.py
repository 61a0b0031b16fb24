"""HTML pages, the style of all plots, and the plots that several commands share."""
