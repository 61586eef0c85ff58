"""The judge of packs that have an optimization.py.

It is copied into each campaign's frozen protocol, so it needs only Python 3.8 and NumPy, and never imports the product.
"""
