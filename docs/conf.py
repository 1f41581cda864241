"""The configuration of the site that ``make docs`` builds."""

project = "streamica"
author = "The streamica authors"
copyright = author
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
autodoc_typehints = "none"
napoleon_use_ivar = True
html_theme = "furo"
html_title = project
