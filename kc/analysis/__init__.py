"""Figures and findings about compiled code, which the views then show. Nothing here prints."""
