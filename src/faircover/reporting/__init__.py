"""Reports as files to hand over: an HTML page, Markdown, LaTeX and CSV."""
