"""The HTML page: one file that needs no network, whose parts light up together under the pointer."""
