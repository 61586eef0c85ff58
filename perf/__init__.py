"""Benchmarks. Run each from the checkout, on a quiet machine: .venv/bin/python -m perf.NAME"""
