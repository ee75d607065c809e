"""The arithmetic that decides where each example goes.

The order is part of the format: every function here is a pure function of counts and a key, uses
no library's random numbers, and is pinned by golden tests.
"""
