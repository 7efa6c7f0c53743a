"""Choosing a few columns, and checking the choice on all of them."""
