"""Thin views between batch environments and other libraries, each written once for all games."""
