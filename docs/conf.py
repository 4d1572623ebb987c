"""Sphinx's settings. `nox -s docs` builds the manual, with no use of the network."""

from importlib import metadata

project = "arraynet"
release = metadata.version(project)
html_title = f"{project} {release}"
html_theme = "furo"
html_show_copyright = False

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3

default_role = "py:obj"  # `name` in a docstring is code, and a link where there is a target
add_module_names = False
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # an array's static type is Any, which says nothing
