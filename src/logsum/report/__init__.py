"""This package writes reports, each as one HTML file that opens offline."""
