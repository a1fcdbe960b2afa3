"""The compiler's graphs as drawings, and the two forms in which a drawing is written: DOT and SVG."""
