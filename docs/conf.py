"""Builds the site: sphinx-build -W docs site"""

import logsum

project, release = "logsum", logsum.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
myst_heading_anchors = 3
autodoc_default_options = {"members": True, "imported-members": True}
autodoc_typehints = "none"
napoleon_use_ivar = True
