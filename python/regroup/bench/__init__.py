"""Measures actors beside plain PyTorch: python -m regroup.bench"""
